variable "workspace" {
  description = "organization/name, or the workspace's id."
  type        = string
}

variable "auto_approve" {
  description = "Confirm the plan. Otherwise the run waits for a person."
  type        = bool
  default     = false
}

variable "triggers" {
  description = "Any value. When it changes, the workspace is applied again."
  type        = any
  default     = null
}

variable "always" {
  description = "Apply the workspace on every apply."
  type        = bool
  default     = false
}

variable "wait" {
  description = "Wait for the run, and fail if it does. A destroy always waits."
  type        = bool
  default     = true
}

variable "destroy" {
  description = "Destroy the workspace's resources when this module is destroyed."
  type        = bool
  default     = false
}

variable "message" {
  description = "The run's message."
  type        = string
  default     = null
}

variable "variables" {
  description = "Values for this run, by name. With destroy, they are kept in the state."
  type        = any
  default     = {}
}

variable "targets" {
  description = "Resource addresses to limit the run to."
  type        = list(string)
  default     = []
}

variable "require" {
  description = "What the workspace must have before the run starts."
  type = object({
    variable_sets = optional(list(string), [])
    policy_sets   = optional(list(string), [])
    variables     = optional(list(string), [])
    configuration = optional(bool, false)
  })
  default = {}
}

variable "retries" {
  description = "New runs to start after one has errored."
  type        = number
  default     = 0
}

variable "retry_delay" {
  description = "The pause before the first retry. It doubles."
  type        = string
  default     = "1s"
}

variable "retry_max_delay" {
  description = "The longest pause."
  type        = string
  default     = "30s"
}

variable "timeout" {
  description = "Fail after waiting this long, such as 2h. The run goes on, and the next apply joins it."
  type        = string
  default     = null
}

variable "runbell" {
  description = "The path of the CLI."
  type        = string
  default     = "runbell"
}

variable "url" {
  description = "The service's address; by default RUNBELL_URL. The token always comes from RUNBELL_TOKEN."
  type        = string
  default     = null
}
