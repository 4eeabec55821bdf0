terraform {
  required_version = ">= 1.5"
}

locals {
  # From the inputs alone, so that an apply that was killed asks for the same and joins its run.
  revision = sha256(jsonencode([var.workspace, var.triggers, var.variables, var.targets]))

  # Each is one argument of the CLI, which is started with no shell in between.
  common = concat(
    ["--retries=${var.retries}", "--retry-delay=${var.retry_delay}", "--retry-max-delay=${var.retry_max_delay}"],
    var.auto_approve ? ["--auto-approve"] : [],
    var.url == null ? [] : ["--url=${var.url}"],
    var.message == null ? [] : ["--message=${var.message}"],
    [for name, value in var.variables : "--var-json=${name}=${jsonencode(value)}"],
    [for address in var.targets : "--target=${address}"],
  )
  timeout = var.timeout == null ? [] : ["--timeout=${var.timeout}"]

  apply = concat(
    [var.runbell, "apply", "--revision=${local.revision}"],
    var.always ? ["--reapply"] : [],
    var.wait ? local.timeout : ["--no-wait"],
    var.require.configuration ? ["--require-configuration"] : [],
    [for name in var.require.variable_sets : "--require-variable-set=${name}"],
    [for name in var.require.policy_sets : "--require-policy-set=${name}"],
    [for name in var.require.variables : "--require-variable=${name}"],
    local.common,
    ["--"],
  )
  destroy = concat([var.runbell, "destroy", "--allow-missing-configuration"], local.timeout, local.common, ["--"])
}

# Never replaced, since Terraform runs a destroy provisioner on replacement too: a new input
# updates it in place, and with no other provisioner nothing can taint it.
resource "terraform_data" "destroy" {
  input = {
    workspace = var.workspace
    # Makes it depend on whatever the triggers do, so that destroys go in reverse order too.
    revision = local.revision
    # Without the opt-in, a program that does nothing.
    program = var.destroy ? local.destroy : ["true"]
  }

  provisioner "local-exec" {
    when        = destroy
    interpreter = self.input.program
    command     = self.input.workspace
    quiet       = true
    environment = { GITHUB_OUTPUT = "" }
  }
}

# A failed run taints it, so the next apply tries again.
resource "terraform_data" "apply" {
  triggers_replace = var.always ? timestamp() : local.revision

  # The opt-in is recorded first, so that what a failed run has made can still be destroyed.
  depends_on = [terraform_data.destroy]

  provisioner "local-exec" {
    interpreter = local.apply
    command     = var.workspace
    quiet       = true
    environment = { GITHUB_OUTPUT = "" }
  }
}
