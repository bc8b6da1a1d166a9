"""Reads a Sentry event, and prints what Sentry keeps of it with its default data scrubbing."""

import json
import sys

from sentry_relay.processing import (
    StoreNormalizer,
    convert_datascrubbing_config,
    pii_strip_event,
)

event = StoreNormalizer(project_id=1).normalize_event(json.load(sys.stdin))
rules = convert_datascrubbing_config({"scrubData": True, "scrubDefaults": True})
json.dump(pii_strip_event(rules, event), sys.stdout)
