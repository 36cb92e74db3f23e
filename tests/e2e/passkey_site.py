"""The stand-in site over HTTPS, as a relying party whose checks are those of a real library."""

import json

import stand_in_site
import webauthn
import website
from internet import SITE
from registries import Certificate
from webauthn.helpers import bytes_to_base64url
from webauthn.helpers.exceptions import WebAuthnException
from webauthn.helpers.structs import PublicKeyCredentialDescriptor

RP_ID, PORT = "login.test", 8443
ORIGIN, OTHER = f"https://{RP_ID}:{PORT}", f"https://other.test:{PORT}"

# Asks at once, and says how it went. It reads a credential member by member, as older sites do.
PAGE = """<p id=log></p><button onclick="stop.abort()">Abort</button><script>
var stop = new AbortController();
const post = async (path, body) =>
  (await fetch(path + location.search, { method: "POST", body: JSON.stringify(body) })).json();
const text = (bytes) => bytes && new Uint8Array(bytes).toBase64({ alphabet: "base64url" });
async function run() {
  const options = await post("/options", {});
  const made = await navigator.credentials[options.user ? "create" : "get"]({
    signal: stop.signal,
    publicKey: options.user ? PublicKeyCredential.parseCreationOptionsFromJSON(options)
                            : PublicKeyCredential.parseRequestOptionsFromJSON(options),
  });
  if (!(made instanceof PublicKeyCredential)) throw new TypeError();
  const response = {};
  for (const name of
       ["clientDataJSON", "attestationObject", "authenticatorData", "signature", "userHandle"])
    response[name] = text(made.response[name]);
  const credential = { id: made.id, rawId: text(made.rawId), type: made.type, response };
  return post("/verify", { challenge: options.challenge, credential });
}
run().catch((error) => error.name).then((said) => log.append(`[[${said}]]`));
</script>"""


class Page(stand_in_site.Page):
    def get_passkey(self):
        self.show("Passkey", PAGE)

    def post_options(self):
        """With enrol=USER, an enrolment. With listed=USER, it names that user's credentials."""
        listed = [
            PublicKeyCredentialDescriptor(id=webauthn.base64url_to_bytes(key))
            for key, kept in self.site.credentials.items()
            if kept["user"] == self.query.get("listed")
        ]
        common = {
            "rp_id": self.query.get("rp_id", RP_ID),
            "timeout": int(self.query.get("timeout", 120_000)),
        }
        if user := self.query.get("enrol"):
            options = webauthn.generate_registration_options(
                rp_name="Stand-in",
                user_name=user,
                user_id=user.encode(),
                exclude_credentials=listed,
                supported_pub_key_algs=[int(self.query.get("algorithm", -7))],
                **common,
            )
        else:
            options = webauthn.generate_authentication_options(allow_credentials=listed, **common)
        self.site.challenges[bytes_to_base64url(options.challenge)] = options.challenge
        self.answer(webauthn.options_to_json(options).encode())

    def post_verify(self):
        try:
            said = self.verify(**json.loads(self.body))
        except WebAuthnException as error:
            said = f"refused: {error}"
        self.answer(json.dumps(said).encode())

    def verify(self, challenge, credential):
        expected = {
            "credential": credential,
            "expected_challenge": self.site.challenges.pop(challenge),
            "expected_rp_id": RP_ID,
            "expected_origin": ORIGIN,
            "require_user_verification": True,
        }
        if user := self.query.get("enrol"):
            made = webauthn.verify_registration_response(**expected)
            kept = {"user": user, "key": made.credential_public_key, "count": made.sign_count}
            self.site.credentials[credential["id"]] = kept
            return f"enrolled {user}"
        kept = self.site.credentials[credential["id"]]
        kept["count"] = webauthn.verify_authentication_response(
            credential_public_key=kept["key"],
            credential_current_sign_count=kept["count"],
            **expected,
        ).new_sign_count
        return (
            f"welcome {webauthn.base64url_to_bytes(credential['response']['userHandle']).decode()}"
        )


class PasskeySite(stand_in_site.StandInSite):
    def __init__(self, internet):
        super().__init__()
        self.credentials, self.challenges = {}, {}
        folder = internet.folder / "passkeys"
        folder.mkdir()
        self.certificate = Certificate(folder, RP_ID, "other.test")
        internet.serve(self.secure_server)

    def secure_server(self):
        server = website.Server((f"::ffff:{SITE}", PORT), Page)
        server.site = self
        server.socket = self.certificate.context().wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        return server

    def image(self, server):
        """Makes one whose Chromium trusts the site."""
        pem = self.certificate.certificate.read_text()
        policy = json.dumps({"CACertificates": ["".join(pem.splitlines()[1:-1])]})
        box = server.create(image="host")
        path = "/etc/chromium/policies/managed/authority.json"
        server.ok("PUT", f"/sandboxes/{box}/files", policy.encode(), path=path)
        server.ok("POST", f"/sandboxes/{box}/snapshots", {"name": "trusting"})
        server.ok("DELETE", f"/sandboxes/{box}")
        return "snapshot:trusting"
