#!/usr/bin/env bash
# The one step of the Action. action.yml passes its inputs in the environment.
set -euo pipefail

fail() {
  echo "::error::$1"
  exit 2
}

# GitHub does not enforce `required`.
[ -n "$RUNBELL_URL" ] || fail "Give the input url."
[ -n "$INPUT_WORKSPACE" ] || fail "Give the input workspace."
[ -n "${ACTIONS_ID_TOKEN_REQUEST_URL:-}${RUNBELL_TOKEN:-}" ] ||
  fail "Give the job the permission id-token: write. A pull request from a fork does not get it."

arguments=(--summary="$GITHUB_STEP_SUMMARY")
case $INPUT_COMMAND/$INPUT_AUTO_APPROVE in
  apply/true) arguments+=(--auto-approve) ;;
  apply/false | plan/true | plan/false) ;;
  *) fail "The input command is plan or apply, and auto-approve is true or false." ;;
esac
[ -z "$INPUT_DIRECTORY" ] || arguments+=(--dir="$INPUT_DIRECTORY")
while read -r line; do
  [ -z "$line" ] || arguments+=("$line")
done <<<"${INPUT_ARGUMENTS//$'\r'/}"

if ! command -v runbell >/dev/null; then
  project=$GITHUB_ACTION_PATH/../..
  if [ -n "${INPUT_RELEASE_URL:-}${ACTION_REPOSITORY:-}" ]; then
    version=$(sed -nE 's/^version = "(.*)"$/\1/p' "$project/Cargo.toml")
    release=${INPUT_RELEASE_URL:-$GITHUB_SERVER_URL/$ACTION_REPOSITORY/releases/download/v$version}
    bash "$project/deploy/release/install" "$release" "$version" "$RUNNER_TEMP/runbell/bin"
  else
    # The Action was named by a path, so no release is known.
    cargo install --locked --path "$project" --root "$RUNNER_TEMP/runbell"
  fi
  PATH=$RUNNER_TEMP/runbell/bin:$PATH
  echo "$RUNNER_TEMP/runbell/bin" >>"$GITHUB_PATH"
fi

# Terraform's errors reach the log, where the runner would obey a line that starts with two colons.
resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$resume"
trap 'echo "::$resume::"' EXIT
runbell "$INPUT_COMMAND" "${arguments[@]}" -- "$INPUT_WORKSPACE" 2>&1
