output "workspace_configuration_ids" {
  description = "The notification configurations' ids, by the keys of workspace_ids."
  value       = { for name, it in tfe_notification_configuration.workspace : name => it.id }
}

output "project_configuration_ids" {
  description = "The notification configurations' ids, by the keys of project_ids."
  value       = { for name, it in tfe_project_notification_configuration.project : name => it.id }
}
