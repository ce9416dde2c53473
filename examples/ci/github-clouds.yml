# Four ways to reach a model with the job's OIDC token and no stored secret. Keep one job, replace
# the ids, and have your cloud trust this repository. To change another recipe, copy `id-token`,
# `model` and `env` into it. Orch asks GitHub for a new token whenever it renews its credentials.
name: orch audit

on: workflow_dispatch

permissions: {}

jobs:
  bedrock:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: _OWNER_/orch@v0.2.0 # PLACEHOLDER: name the repository that you get orch from
        with:
          workflow: audit
          model: bedrock/eu.anthropic.claude-sonnet-5-5
          budget-usd: 10
        env:
          AWS_REGION: eu-west-1
          AWS_ROLE_ARN: arn:aws:iam::123456789012:role/orch

  vertex:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # It writes a file that says how to get a token, and names it in GOOGLE_APPLICATION_CREDENTIALS.
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: projects/123456789012/locations/global/workloadIdentityPools/ci/providers/ci
      - uses: _OWNER_/orch@v0.2.0 # PLACEHOLDER: name the repository that you get orch from
        with:
          workflow: audit
          model: vertex/claude-sonnet-5-5
          budget-usd: 10
        env:
          GOOGLE_CLOUD_PROJECT: shop
          GOOGLE_CLOUD_LOCATION: global

  azure:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: _OWNER_/orch@v0.2.0 # PLACEHOLDER: name the repository that you get orch from
        with:
          workflow: audit
          model: azure/gpt-6.1-sol
          budget-usd: 10
        env:
          AZURE_OPENAI_ENDPOINT: https://shop.openai.azure.com
          AZURE_TENANT_ID: tenant
          AZURE_CLIENT_ID: client

  anthropic:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: _OWNER_/orch@v0.2.0 # PLACEHOLDER: name the repository that you get orch from
        with:
          workflow: audit
          model: anthropic/claude-sonnet-5-5
          budget-usd: 10
        env:
          ANTHROPIC_FEDERATION_RULE_ID: fdrl_example
          ANTHROPIC_ORGANIZATION_ID: organization
          ANTHROPIC_SERVICE_ACCOUNT_ID: svac_example
