"""Credential files as common tools write them, around secrets that are made up at each run."""

import base64
import json
import random
import string
import textwrap
from typing import NamedTuple

LETTERS = string.ascii_letters
HEX = "0123456789abcdef"


class Credential(NamedTuple):
    name: str
    text: str
    secret: str  # what must not be seen


def word(rng, length, alphabet=LETTERS + string.digits):
    return "".join(rng.choices(alphabet, k=length))


def github_token(rng):
    return "ghp_" + word(rng, 36)


def private_key(rng, kind="OPENSSH "):
    """The key, and a line from its middle."""
    lines = textwrap.wrap(base64.b64encode(rng.randbytes(900)).decode(), 64)
    label = f"{kind}PRIVATE KEY"
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"]), lines[9]


def credentials(seed=0):
    """By tool."""
    rng = random.Random(seed)

    def file(name, template, secret=None):
        secret = secret or word(rng, 13) + str(rng.randrange(10))
        return Credential(name, template.replace("SECRET!", secret), secret)

    def token(prefix="", length=32, alphabet=LETTERS + string.digits):
        return prefix + word(rng, length, alphabet)

    def encoded(size_bytes):
        return base64.b64encode(rng.randbytes(size_bytes)).decode()

    def as_json(**fields):
        return json.dumps(fields, indent=2)

    key, line = private_key(rng, "")
    account = as_json(type="service_account", project_id="shop", private_key=key)
    aws_id = token("AKIA", 16, string.ascii_uppercase)
    # fmt: off
    return {
        "OpenSSH": Credential(".ssh/id_ed25519", *private_key(rng)),
        "OpenSSL": Credential("server.key", *private_key(rng, "RSA ")),
        "PuTTY": file("server.ppk", "PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none\n"
                      "Private-Lines: 1\nSECRET!\n", encoded(36)),
        "age": file("keys.txt", "# created: 2024-01-01\nSECRET!\n",
                    token("AGE-SECRET-KEY-1", 58, "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L")),
        "Google service account": Credential("service-account.json", account, line),
        "gcloud": file(".config/gcloud/application_default_credentials.json",
                       as_json(refresh_token="SECRET!", type="authorized_user"), token("1//0", 90)),
        "AWS CLI": file(".aws/credentials", f"[default]\naws_access_key_id = {aws_id}\n"
                        "aws_secret_access_key = SECRET!\n", encoded(30)),
        "AWS console": file("me_accessKeys.csv",
                            f"Access key ID,Secret access key\n{aws_id},SECRET!\n", encoded(30)),
        "Azure CLI": file(".azure/service_principal_entries.json",
                          json.dumps([{"tenant": "shop", "client_secret": "SECRET!"}], indent=4)),
        "kubectl": file(".kube/config", "apiVersion: v1\nkind: Config\nusers:\n- name: admin\n"
                        "  user:\n    client-key-data: SECRET!\n", encoded(1200)),
        "Docker": file(".docker/config.json", as_json(auths={"hub.test": {"auth": "SECRET!"}}),
                       encoded(24)),
        "GitHub CLI": file(".config/gh/hosts.yml", "github.com:\n    user: me\n"
                           "    oauth_token: SECRET!\n", token("gho_", 36)),
        "GitLab CLI": file(".config/glab-cli/config.yml",
                           "hosts:\n  gitlab.com:\n    token: SECRET!\n", token("glpat-", 20)),
        "Git": file(".git-credentials", "https://me:SECRET!@git.test\n"),
        "npm": file(".npmrc", "//registry.test/:_authToken=SECRET!\n", token("npm_", 36)),
        "Yarn": file(".yarnrc.yml", 'npmAuthToken: "SECRET!"\n', token("npm_", 36)),
        "twine": file(".pypirc", "[pypi]\nusername = __token__\npassword = SECRET!\n",
                      token("pypi-AgEIcHlwaS5vcmc", 90)),
        "Cargo": file(".cargo/credentials.toml", '[registry]\ntoken = "SECRET!"\n', token("cio")),
        "RubyGems": file(".gem/credentials", "---\n:rubygems_api_key: SECRET!\n",
                         token("rubygems_", 48, HEX)),
        "Maven": file(".m2/settings.xml", "<settings>\n  <server>\n    <id>releases</id>\n"
                      "    <password>SECRET!</password>\n  </server>\n</settings>\n"),
        "Gradle": file("gradle.properties", "repoUser=me\nrepoPassword=SECRET!\n"),
        "Composer": file("auth.json", as_json(basic={"username": "me", "password": "SECRET!"})),
        "curl": file(".netrc", "machine files.test\n  login me\n  password SECRET!\n"),
        "PostgreSQL": file(".pgpass", "db.test:5432:*:me:SECRET!\n"),
        "MySQL": file(".my.cnf", "[client]\nuser = me\npassword = SECRET!\n",
                      token("", 9, string.ascii_lowercase)),
        "Apache": file(".htpasswd", "me:$apr1$SECRET!\n", f"{token('', 8)}${token('', 22)}"),
        "Terraform": file(".terraformrc", 'credentials "tf.test" {\n  token = "SECRET!"\n}\n'),
        "Vault": file(".vault-token", "SECRET!", token("hvs.", 24)),
        "rclone": file("rclone.conf", "[box]\ntype = sftp\nuser = me\npass = SECRET!\n", token()),
        "s3cmd": file(".s3cfg", "[default]\nsecret_key = SECRET!\n", encoded(30)),
        "dotenv": file(".env", "DEBUG=1\nOPENAI_API_KEY=SECRET!\n", token("sk-", 48)),
        "Streamlit": file(".streamlit/secrets.toml", '[db]\nuser = "me"\npassword = "SECRET!"\n'),
        "Home Assistant": file("secrets.yaml", "wifi_ssid: home\nwifi_password: SECRET!\n"),
        "Hugging Face": file(".cache/huggingface/token", "SECRET!", token("hf_", 34, LETTERS)),
        "Kaggle": file(".kaggle/kaggle.json", '{"username":"me","key":"SECRET!"}',
                       token("", 32, HEX)),
        "WireGuard": file("wg0.conf", "[Interface]\nPrivateKey = SECRET!\n", encoded(32)),
        "Bash": file(".bash_history", "ls\ncd app\nexport GITHUB_TOKEN=SECRET!\nmake deploy\n",
                     github_token(rng)),
        "Chrome": file("Chrome Passwords.csv",
                       "name,url,username,password\nshop,https://shop.test,me,SECRET!\n"),
    }
    # fmt: on


def plant(folder, seed=0):
    """Each file under its usual name and under two others. Gives the secrets, by path."""
    planted = {}
    for number, (name, text, secret) in enumerate(credentials(seed).values()):
        for path in (name, f"misc/copy{number}", f"misc/notes{number}.txt"):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
            planted[path] = secret
    return planted
