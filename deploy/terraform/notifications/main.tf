terraform {
  required_version = ">= 1.5"

  required_providers {
    tfe = {
      source = "hashicorp/tfe"
      # The first with notification configurations for projects.
      version = ">= 0.78.0"
    }
  }
}

locals {
  # The name and the URL that `runbell connect` uses, so that neither adds a second configuration.
  name = "runbell"
  url  = "${trimsuffix(trimsuffix(var.public_url, "/"), "/hooks/tfe")}/hooks/tfe"
}

resource "tfe_notification_configuration" "workspace" {
  for_each = var.workspace_ids

  workspace_id     = each.value
  name             = local.name
  destination_type = "generic"
  enabled          = true
  url              = local.url
  token            = var.webhook_secret
  triggers         = var.triggers
}

resource "tfe_project_notification_configuration" "project" {
  for_each = var.project_ids

  project_id       = each.value
  name             = local.name
  destination_type = "generic"
  enabled          = true
  url              = local.url
  token            = var.webhook_secret
  triggers         = var.triggers
}
