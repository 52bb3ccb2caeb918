"""A package index on loopback that wants a login."""

import base64
import io
import ssl
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "builder", "p@ss-7f3a91c2e5"
QUOTED = PASSWORD.replace("@", "%40")
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
SPELLINGS = (PASSWORD, QUOTED, BASIC)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = self.headers.get("Authorization")
        self.server.seen.append((self.command, self.path, login))
        status, headers, body = self.server.pages.get(self.path.partition("?")[0], (404, {}, b""))
        if self.server.is_private and login != f"Basic {BASIC}":
            status, headers, body = 401, self.server.challenge, f"You sent {login}".encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


class IndexServer(ThreadingHTTPServer):
    def __init__(self, is_private, certificate):
        super().__init__(("127.0.0.1", 0), Handler)
        if certificate:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
            tls.load_cert_chain(certificate)
            tls.verify_mode = ssl.CERT_REQUIRED
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        scheme = "https" if certificate else "http"
        self.is_private, self.pages, self.seen = is_private, {}, []
        self.challenge = {}
        """The headers of a 401."""
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{scheme}://{self.address}"
        self.with_login = f"{scheme}://{USER}:{QUOTED}@{self.address}"

    def serve(self, path, body=b"", status=200, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.pages[path] = status, headers, body.encode() if isinstance(body, str) else body

    def publish(self, name, file):
        """List a file under an absolute link outside the index's own path, as many indexes do."""
        link = f'<a href="{self.url}/files/{file.name}">{file.name}</a>'
        self.serve(f"/simple/{name}/", link, Content_Type="text/html")
        self.serve(f"/files/{file.name}", file.read_bytes())


def make_certificate(folder):
    """One file with a key and a certificate for loopback, which is its own authority."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=index"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    both = folder / "both.pem"
    both.write_text((folder / "key.pem").read_text() + (folder / "ca.pem").read_text())
    return both


@contextmanager
def index_server(is_private=True, certificate=None):
    """With `certificate`, it serves TLS, and wants that same certificate from its clients."""
    with IndexServer(is_private, certificate) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def release(index, name, version, code="", requires=(), notes=""):
    info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {other}" for other in requires]
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": "\n".join([*fields, "", notes]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    page = index.pages.get(f"/simple/{name}/", [b""])[-1]
    link = f'<a href="/files/{file}">{file}</a>'.encode()
    index.serve(f"/simple/{name}/", page + link, Content_Type="text/html")
    index.serve(f"/files/{file}", data.getvalue())
