# Four ways to reach a model with the job's OIDC token and no stored secret. Include this file beside
# gitlab-review.yml, keep one job, replace the ids, and have your cloud trust this project. Once the
# job passes, copy its `id_tokens`, `variables` and first script into the job that runs agents.
# The token lasts as long as that job's `timeout`.

.orch-cloud:
  extends: .orch-review
  needs: []
  rules:
    - if: $CI_PIPELINE_SOURCE == "web"

orch-bedrock:
  extends: .orch-cloud
  id_tokens:
    ID_TOKEN: {aud: "sts.amazonaws.com"}
  variables:
    AWS_REGION: eu-west-1
    AWS_ROLE_ARN: arn:aws:iam::123456789012:role/orch
  script:
    - |
      export AWS_WEB_IDENTITY_TOKEN_FILE=$(mktemp)
      echo -n "$ID_TOKEN" > "$AWS_WEB_IDENTITY_TOKEN_FILE"; unset ID_TOKEN
    - orch doctor --live --model bedrock/eu.anthropic.claude-sonnet-5-5

orch-vertex:
  extends: .orch-cloud
  id_tokens:
    ID_TOKEN: {aud: "https://iam.googleapis.com/$GOOGLE_POOL"}
  variables:
    GOOGLE_CLOUD_PROJECT: shop
    GOOGLE_CLOUD_LOCATION: global
    GOOGLE_POOL: projects/123456789012/locations/global/workloadIdentityPools/ci/providers/ci
  script:
    - |
      token=$(mktemp)
      echo -n "$ID_TOKEN" > "$token"; unset ID_TOKEN
      export GOOGLE_APPLICATION_CREDENTIALS=$(mktemp)
      cat > "$GOOGLE_APPLICATION_CREDENTIALS" <<END
      {
        "type": "external_account",
        "audience": "//iam.googleapis.com/$GOOGLE_POOL",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "https://sts.googleapis.com/v1/token",
        "credential_source": {"file": "$token"}
      }
      END
    - orch doctor --live --model vertex/claude-sonnet-5-5

orch-azure:
  extends: .orch-cloud
  id_tokens:
    ID_TOKEN: {aud: "api://AzureADTokenExchange"}
  variables:
    AZURE_OPENAI_ENDPOINT: https://shop.openai.azure.com
    AZURE_TENANT_ID: tenant
    AZURE_CLIENT_ID: client
  script:
    - |
      export AZURE_FEDERATED_TOKEN_FILE=$(mktemp)
      echo -n "$ID_TOKEN" > "$AZURE_FEDERATED_TOKEN_FILE"; unset ID_TOKEN
    - orch doctor --live --model azure/gpt-6.1-sol

orch-anthropic:
  extends: .orch-cloud
  id_tokens:
    ID_TOKEN: {aud: "https://api.anthropic.com"}
  variables:
    ANTHROPIC_FEDERATION_RULE_ID: fdrl_example
    ANTHROPIC_ORGANIZATION_ID: organization
    ANTHROPIC_SERVICE_ACCOUNT_ID: svac_example
  script:
    - |
      export ANTHROPIC_IDENTITY_TOKEN_FILE=$(mktemp)
      echo -n "$ID_TOKEN" > "$ANTHROPIC_IDENTITY_TOKEN_FILE"; unset ID_TOKEN
    - orch doctor --live --model anthropic/claude-sonnet-5-5
