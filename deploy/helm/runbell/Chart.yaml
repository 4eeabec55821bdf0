apiVersion: v2
name: runbell
description: Follows HCP Terraform and Terraform Enterprise runs by webhook instead of polling
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
