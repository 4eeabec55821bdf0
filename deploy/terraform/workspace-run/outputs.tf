output "id" {
  description = "Changes with each apply. In another module's triggers, it applies that one again too."
  value       = terraform_data.apply.id
}
