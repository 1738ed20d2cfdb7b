"""The certificates with which the gateway answers for a job's endpoints.

The cryptography library is too large for a runner to hold, so this file runs as a short-lived process. The CA's key
ends with that process, so the CA vouches for one certificate, ever.
"""

import datetime
import ipaddress
import json
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterable

from fleet.base.errors import FleetError
from fleet.base.text import last_line


def issue(hosts: Iterable[str]) -> tuple[str, ssl.SSLContext]:
    """Return a new CA's certificate, and a server's context whose certificate for `hosts` that CA has signed."""
    made = subprocess.run([sys.executable, "-P", __file__, *hosts], capture_output=True, text=True)
    if made.returncode:
        raise FleetError(f'its gateway has no certificate ({last_line(made.stderr)}); "gateway": false needs none')
    authority, chain = json.loads(made.stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0  # making them takes a sixth of a handshake
    context.set_alpn_protocols(["http/1.1"])
    with tempfile.NamedTemporaryFile("w") as file:  # ssl reads a key only from a file
        file.write(chain)
        file.flush()
        context.load_cert_chain(file.name)
    return authority, context


def _make(hosts: list[str]) -> tuple[str, str]:
    """Return the CA's certificate, and the server's key and certificate, as PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string(f"CN=fleet gateway CA {x509.random_serial_number():x}")
    now = datetime.datetime.now(datetime.UTC)

    def certificate(subject: x509.Name, holder: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        start, end = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365)
        builder = x509.CertificateBuilder(issuer, subject, holder.public_key(), x509.random_serial_number(), start, end)
        own_id = x509.SubjectKeyIdentifier.from_public_key(holder.public_key())
        signers_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
        for extension in (own_id, signers_id, *extensions):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM).decode()

    def name(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    authority = certificate(issuer, signer, x509.BasicConstraints(ca=True, path_length=0), signs_certificates)
    server = certificate(
        x509.Name.from_rfc4514_string("CN=fleet gateway"),
        key,
        x509.SubjectAlternativeName(map(name, hosts)),
        x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]),
    )
    return authority, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode() + server


if __name__ == "__main__":
    print(json.dumps(_make(sys.argv[1:])))
