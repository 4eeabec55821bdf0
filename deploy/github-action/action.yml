name: runbell
description: Plan or apply a workspace of HCP Terraform or Terraform Enterprise through runbell, with no stored secret

inputs:
  url:
    description: The address of your runbell
    required: true
  workspace:
    description: ORG/NAME
    required: true
  command:
    description: plan or apply
    default: plan
  directory:
    description: The folder to upload. Leave it empty to use the workspace's own configuration.
    default: .
  auto-approve:
    description: true to confirm an apply without asking, as far as the policies allow. Otherwise the step waits for a person.
    default: "false"
  arguments:
    description: Further arguments of the command, one on each line, such as --timeout=1h
    default: ""
  audience:
    description: The audience in runbell's [[auth.issuers]]
    default: runbell
  release-url:
    description: The folder that has the release's archives. By default, the release of this Action's version in its own repository.
    default: ""

outputs:
  operation:
    description: The operation's id
    value: ${{ steps.runbell.outputs.runbell_operation }}
  run:
    description: The id of its last run
    value: ${{ steps.runbell.outputs.runbell_run }}
  state:
    description: succeeded, failed or canceled, unless the command stopped waiting
    value: ${{ steps.runbell.outputs.runbell_state }}

runs:
  using: composite
  steps:
    # Inputs pass through the environment, so that the shell never reads one as code.
    - id: runbell
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/run.sh"
      env:
        RUNBELL_URL: ${{ inputs.url }}
        RUNBELL_AUDIENCE: ${{ inputs.audience }}
        INPUT_WORKSPACE: ${{ inputs.workspace }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_DIRECTORY: ${{ inputs.directory }}
        INPUT_AUTO_APPROVE: ${{ inputs.auto-approve }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_RELEASE_URL: ${{ inputs.release-url }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
