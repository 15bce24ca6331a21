"""Spot files that probably hold a credential, so that a folder can be pasted without them."""

import re
from fnmatch import fnmatchcase

_NAMES = (
    ".env .env.* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials"
    " id_rsa id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx"
    " *.tfstate *.tfstate.* *.tfvars kubeconfig credentials credentials.json .credentials.json"
    " secrets.json secrets.toml secrets.yaml secrets.yml client_secret*.json service-account*.json"
)
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_CONTENTS = {
    what: re.compile(pattern, re.ASCII)
    for what, pattern in {
        "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:\s|\\n){1,4}\w",
        "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
        "an API key": r"\b(?:sk-(?=[\w-]{0,60}\d)[\w-]{32}|[sr]k_live_\w{20}|AIza[\w-]{35})",
        "an access token": (
            r"\b(?:gh[opsur]_\w{36}|github_pat_\w{40}|glpat-[\w-]{20}|xox[abpr]-\d[\w-]{20}"
            r"|npm_[A-Za-z0-9]{36}|hf_[A-Za-z0-9]{34})"
        ),
    }.items()
}


def secret_by_name(name: str) -> bool:
    name = name.lower()
    return not name.endswith(_TEMPLATES) and any(fnmatchcase(name, p) for p in _NAMES.split())


def secret_in(text: str) -> str | None:
    """Says what and where, never the secret itself."""
    for what, pattern in _CONTENTS.items():
        if found := pattern.search(text):
            line = text.count("\n", 0, found.start()) + 1
            return f"{what} on line {line}"
    return None
