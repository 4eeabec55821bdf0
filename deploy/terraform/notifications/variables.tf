variable "public_url" {
  description = "runbell's public_url, such as https://runbell.example.com."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^https?://[^/?#@\\s]+(/[^?#\\s]*)?$", var.public_url))
    error_message = "Write a URL with no credentials or query, such as https://runbell.example.com."
  }
}

variable "webhook_secret" {
  description = "One of runbell's tfe.webhook_secrets. It is kept in the state."
  type        = string
  sensitive   = true
  nullable    = false

  # runbell drops the final line break of a secret's file, and file() keeps it.
  validation {
    condition     = trimspace(var.webhook_secret) != "" && var.webhook_secret == chomp(var.webhook_secret)
    error_message = "Give a secret that is not empty and ends in no line break; read a file with chomp(file(...))."
  }
}

variable "workspace_ids" {
  description = "Workspace ids, by a name that is known at plan time. Leave out those in project_ids' projects."
  type        = map(string)
  default     = {}
}

variable "project_ids" {
  description = "Project ids, by a name that is known at plan time. Each covers its present and future workspaces."
  type        = map(string)
  default     = {}
}

variable "triggers" {
  description = "What TFE notifies of. Leave out any that an older server refuses."
  type        = set(string)
  default = [
    "run:created",
    "run:planning",
    "run:needs_attention",
    "run:applying",
    "run:completed",
    "run:errored",
    "assessment:check_failure",
    "assessment:drifted",
    "assessment:failed",
    "workspace:auto_destroy_reminder",
    "workspace:auto_destroy_run_results",
  ]
}
