from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Bare:
    """A certificate as older installers made them: without key usage or key identifiers."""

    def __init__(self, folder, name, issuer=None, is_authority=False):
        self.key, self.name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
        issuer, now, day = issuer or self, datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer.name, self.name, self.key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        host = x509.SubjectAlternativeName([x509.DNSName(name)])
        builder = builder.add_extension(x509.BasicConstraints(True, None) if is_authority else host, critical=False)
        pem = serialization.Encoding.PEM
        self.pem = builder.sign(issuer.key, hashes.SHA256()).public_bytes(pem).decode()
        key = self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self.key_pem, self.path = key.decode(), folder / f"{name}.pem"
        self.path.write_text(self.pem + self.key_pem)
