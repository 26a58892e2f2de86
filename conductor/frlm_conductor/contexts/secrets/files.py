"""Tells a credential file, by its name or by what is in it."""

import fnmatch
import re

from frlm_conductor.contexts.secrets.finding import Span, is_settings, looks_random
from frlm_protocol.patterns import deferred

MAX_CREDENTIAL_BYTES = 64 * 2**10  # a larger file is there for more than its secrets
_MAX_LINES_PER_SECRET = 25

_FOLDERS = (".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store")
_FILES = (
    *(".env[._-]*", "*.env", ".envrc", "*.tfvars", "*.tfvars.json", "*.tfstate", "*.tfstate.*"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.keytab", "kubeconfig"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials"),
    *(".my.cnf", ".s3cfg", ".boto", ".vault-token", ".dockercfg", ".terraformrc", "rclone.conf"),
    *("cookies.sqlite", "signons.sqlite", "key[34].db", "credentials.db", "access_tokens.db"),
    *(
        ".*_history",
        "fish_history",
        "credentials",
        ".credentials",
        ".secrets",
        "client_secret*.json",
    ),
    *("service[-_]account.json", "application_default_credentials.json", "credentials.tfrc.json"),
    *(
        f"{stem}{stage}.{suffix}"
        for stem in ("secrets", ".secrets", "credentials", ".credentials")
        for stage in ("", ".*")  # as in secrets.prod.yaml
        for suffix in ("json", "yaml", "yml", "toml", "ini")
    ),
)
_FILE = deferred("|".join(map(fnmatch.translate, _FILES)))
# What an editor, a file manager or a person adds to the name of a copy.
_COPY = deferred(
    r"(?:~|\.(?:bak|backup|old|orig|save|gz))+$|(?:(?: -)? copy(?: \d+)?| ?\(\d+\))(?=[.\w~]*$)"
)
_IN_FOLDER = deferred(
    rf"(?:^|/)(?:{'|'.join(map(re.escape, _FOLDERS))}|\.config/(?:gh|gcloud|op))(?:/|$)"
)

# Formats in which no name stands beside the secret.
_PGPASS = deferred(
    rb"(?:\s*+(?:#.*|[\w.*/-]+:(?:\d{4,5}|\*):[\w*-]+:[\w*@.-]+:\S+)[ \t]*+(?![^\r\n]))++\s*"
)
_EXPORT_HEADER = deferred(
    rb'(?im)^(?=[\w ",;\t]*[,;\t])[\w ",;\t]*'
    rb'(?:(?<=[,;\t"])secret access key"?(?:[,;\t]| *\r?$)'
    rb'|ur[li]"?[,;\t]"?\w*username"?[,;\t]"?\w*password'
    rb'|username"?[,;\t]"?password"?[,;\t]"?ur[li])'
)
_LONE_TOKEN = deferred(rb"(?:#.*\n)*+\s*(?![0-9a-fA-F-]+\s*\Z)((?:\w+\.)?[\w+/=-]{20,512})\s*")


def has_credential_name(relative: str) -> bool:
    """`relative` is a path with slashes, and a folder's ends in one."""
    path = _COPY.sub("", relative.lower())
    return bool(_FILE.match(path.rpartition("/")[2]) or _IN_FOLDER.search(path))


def has_credential_content(text: bytes, secrets: list[Span], *, is_records: bool) -> bool:
    """Whether this whole file is there for its secrets: a key, or a few settings around one.

    `is_records` is for a log or a table, whose lines may look like settings and are not.
    """
    if _EXPORT_HEADER.search(text, 0, 200):
        return True
    if is_records:
        return False
    if lone := _LONE_TOKEN.fullmatch(text):
        return looks_random(lone[1]) or bool(secrets)
    if _PGPASS.fullmatch(text):
        return bool(re.search(rb"(?m)^[ \t]*[^#\s]", text))
    if not secrets:
        return False
    if not (is_settings(text) or text.lstrip().startswith((b"-----BEGIN", b"PuTTY-", b"http"))):
        return False
    lines = text.count(b"\n") - sum(text.count(b"\n", *span) for span in secrets)
    return lines <= _MAX_LINES_PER_SECRET * len(secrets)
