# Copy this to .github/workflows/, and in `uses` name your copy of runbell: OWNER/runbell/deploy/github-action@COMMIT.
name: Terraform

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  id-token: write

jobs:
  terraform:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - id: network
        uses: ./deploy/github-action
        with:
          url: https://runbell.example.com
          workspace: acme/network
          command: ${{ github.event_name == 'push' && 'apply' || 'plan' }}
          auto-approve: true
          arguments: |
            --timeout=1h
      - run: echo "The run was $RUN"
        env:
          RUN: ${{ steps.network.outputs.run }}
