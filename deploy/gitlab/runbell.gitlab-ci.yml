# Jobs that plan or apply through runbell, with no stored secret. See docs/ci.md.
#
# They take variables and not `spec:inputs`, which GitLab would paste into the script as code.
#
#   RUNBELL_URL           The address of your runbell
#   RUNBELL_IMAGE         An image built from deploy/docker/Dockerfile
#   RUNBELL_WORKSPACE     ORG/NAME
#   RUNBELL_DIRECTORY     The folder to upload; by default the whole project. Empty uses the workspace's own configuration.
#   RUNBELL_AUTO_APPROVE  "true" to confirm an apply without asking, as far as the policies allow
#   RUNBELL_ARGUMENTS     Further arguments, one on each line, such as --timeout=1h

.runbell:
  image:
    name: $RUNBELL_IMAGE
    entrypoint: [""]
  id_tokens:
    RUNBELL_TOKEN:
      aud: runbell
  script:
    - |
      : "${RUNBELL_URL:?Set this variable.}" "${RUNBELL_WORKSPACE:?Set this variable.}"
      set -- --summary=runbell-summary.md
      if [ -n "${RUNBELL_DIRECTORY-.}" ]; then set -- "$@" --dir="${RUNBELL_DIRECTORY-.}"; fi
      if [ "$RUNBELL_COMMAND/${RUNBELL_AUTO_APPROVE:-}" = apply/true ]; then set -- "$@" --auto-approve; fi
      while read -r line; do
        if [ -n "$line" ]; then set -- "$@" "$line"; fi
      done <<END
      ${RUNBELL_ARGUMENTS:-}
      END
      runbell "$RUNBELL_COMMAND" "$@" -- "$RUNBELL_WORKSPACE"
  artifacts:
    when: always
    expose_as: Terraform summary
    paths: [runbell-summary.md]

.runbell-plan:
  extends: .runbell
  variables:
    RUNBELL_COMMAND: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

.runbell-apply:
  extends: .runbell
  variables:
    RUNBELL_COMMAND: apply
  resource_group: $RUNBELL_WORKSPACE
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
