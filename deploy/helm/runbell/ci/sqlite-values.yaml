# The least that the chart needs.
image:
  repository: registry.example.com/runbell
existingSecret: runbell
settings:
  public_url: https://runbell.example.com
