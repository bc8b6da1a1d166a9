"""Rewrites formats.tsv and formats.LICENSE from a release of gitleaks.

Usage: python3 internal/secret/update.py v8.30.1
"""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

# assignments.go and formats.go find these in less time, and also when they are cut short.
REPLACED = {"generic-api-key", "curl-auth-header", "curl-auth-user", "private-key"}
# This matches the start of a name. It changes no secret, and makes a search many times slower.
NAME_START = r"[\w.-]{0,50}?"
# This wants a quote or a space after a token, but in a command a comma or an ampersand may follow.
TOKEN_END = re.compile(re.escape(r"""(?:[\x60'"\s;]|\\[nr]|$)""") + "$")


def main(version: str) -> None:
    module = f"github.com/zricethezav/gitleaks/v8@{version}"
    source = Path(json.loads(subprocess.check_output(["go", "mod", "download", "-json", module]))["Dir"])
    lines = [f"# From gitleaks {version}; see formats.LICENSE. Columns: name, keywords, group, expression."]
    for rule in tomllib.loads((source / "config/gitleaks.toml").read_text())["rules"]:
        if "path" in rule or rule["id"] in REPLACED:
            continue
        expression = TOKEN_END.sub("", rule["regex"].replace(NAME_START, ""))
        keywords, group = ",".join(rule["keywords"]), rule.get("secretGroup", 1)
        lines.append("\t".join([rule["id"], keywords, str(group), expression]))
    here = Path(__file__).parent
    (here / "formats.tsv").write_text("\n".join(lines) + "\n")
    (here / "formats.LICENSE").write_text((source / "LICENSE").read_text())


if __name__ == "__main__":
    main(*sys.argv[1:])
