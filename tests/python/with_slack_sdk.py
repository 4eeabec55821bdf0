"""Uses Slack's own SDK to sign a request, or to validate messages and modals.

Usage: with_slack_sdk.py sign SECRET TIMESTAMP BODY
       with_slack_sdk.py validate JSON    (prints the number of blocks)
"""

import json
import sys
from typing import Any

from slack_sdk.models.blocks import Block
from slack_sdk.models.views import View
from slack_sdk.signature import SignatureVerifier


def validate(message: dict[str, Any]) -> int:
    if message.get("type") == "modal":
        View(**message).to_dict()
    for written in message["blocks"]:
        block = Block.parse(written)
        # It validates every element on the way, and drops whatever it does not know.
        if block is None or block.to_dict() != written:
            sys.exit(f"the SDK reads this block differently: {written}")
    return len(message["blocks"])


match sys.argv[1:]:
    case ["sign", secret, timestamp, body]:
        verifier = SignatureVerifier(secret)
        print(verifier.generate_signature(timestamp=timestamp, body=body))
    case ["validate", messages]:
        print(sum(validate(message) for message in json.loads(messages)))
    case _:
        sys.exit(__doc__)
