"""Repeats one of orch's requests with the vendor's SDK.

If the request was signed, it prints the signature that botocore computes for those very bytes.
"""

import json
import os
import re
import sys

given = json.load(sys.stdin)
url, headers = given["url"], given["headers"]
arguments = json.loads(given["body"]) | {"model": given["model"]}
arguments.pop("anthropic_version", None)

if given["client"] in ("azure", "openai-runtime", "openai-mantle"):
    import openai
    from openai.providers import bedrock

    if given["client"] == "azure":
        # The SDK's client for Azure adds a version, which the `v1` path does not take.
        client = openai.AzureOpenAI(azure_endpoint=url, api_version="v1")
        client = client.with_options(base_url=f"{url}/openai/v1", set_default_query={})
        client._custom_query = {}
    else:
        endpoint = given["client"].removeprefix("openai-")
        client = openai.OpenAI(provider=bedrock(endpoint=endpoint, base_url=f"{url}/openai/v1"))
    list(client.responses.create(**arguments))
else:
    import anthropic

    if given["client"] == "mantle":
        client = anthropic.AnthropicBedrockMantle(base_url=f"{url}/anthropic")
    elif given["client"] == "vertex":
        token = headers["authorization"].removeprefix("Bearer ")
        client = anthropic.AnthropicVertex(
            region="global", project_id="shop", access_token=token, base_url=f"{url}/v1"
        )
    elif given["client"] == "foundry":
        client = anthropic.AnthropicFoundry(base_url=f"{url}/anthropic")
    else:
        client = anthropic.Anthropic(base_url=url)
    list(client.messages.create(**arguments))

signed = re.search(r"/([\w-]+)/([\w-]+)/aws4_request, SignedHeaders=([^,]+)", str(headers))
if signed:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    region, service, names = signed.groups()
    covered = {name: headers[name] for name in names.split(";")}
    request = AWSRequest("POST", url + given["path"], covered, given["body"].encode())
    request.context["timestamp"] = headers["x-amz-date"]
    secret = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
    signer = SigV4Auth(secret, service, region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    print(signer.signature(text, request))
