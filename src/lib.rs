//! runbell follows HCP Terraform and Terraform Enterprise runs by webhook.
