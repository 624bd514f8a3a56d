"""Who gets in: hosts, origins, keys and TLS."""

import ssl
import urllib.error
import urllib.request

import grpc
import pytest
import trustme

from .common import CHAT, NO_PROXY, ask, call_grpc, reload, says, send

PAGE = "http://localhost:3000"
PREFLIGHT = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
ALLOW = "access-control-allow-origin"


def test_without_keys_only_the_listed_pages_and_hosts_get_in(home):
    home.config(f'[server]\nallowed_origins = ["{PAGE}"]\nallowed_hosts = ["drover.lan"]')
    service = home.scripted("m", says("OK.")).serve()
    for headers, status in [
        ({"origin": PAGE}, 200),
        ({"host": "drover.lan:7430"}, 200),
        ({"origin": "https://page.example"}, 403),
        ({"origin": PAGE, "host": "page.example"}, 403),
    ]:
        assert send(service, CHAT, ask("m"), headers).status == status, headers
        assert send(service, "/metrics", None, headers).status == status, headers
    code, details = call_grpc(
        service, "/drover.v1.Models/List", metadata=[("origin", "https://page.example")]
    )
    assert code == grpc.StatusCode.PERMISSION_DENIED and "allowed_origins" in details


def test_cors_answers_only_the_listed_origins(home):
    service = home.config(f'[server]\napi_keys = ["key"]\nallowed_origins = ["{PAGE}"]').serve()
    allowed = send(service, CHAT, headers=PREFLIGHT | {"origin": PAGE}, method="OPTIONS")
    assert (allowed.status, allowed.headers[ALLOW]) == (200, PAGE)
    assert allowed.headers["access-control-allow-headers"] == "authorization"
    other = send(service, CHAT, headers=PREFLIGHT | {"origin": "https://page.example"}, method="OPTIONS")
    assert ALLOW not in other.headers
    # The page can read why it was refused.
    refused = send(service, CHAT, ask("m"), {"origin": PAGE, "authorization": "Bearer wrong"})
    assert (refused.status, refused.headers[ALLOW]) == (401, PAGE)


def test_only_the_probes_need_no_key(home):
    service = home.config('[server]\napi_keys = ["key"]').serve()
    assert [send(service, path).status for path in ("/health", "/metrics", "/v1/models")] == [200, 401, 401]
    assert send(service, "/ready").status in (200, 503)
    assert send(service, "/metrics", headers={"authorization": "Bearer key"}).status == 200
    home.config("keyless_metrics = true")
    reload(service)
    assert [send(service, path).status for path in ("/metrics", "/v1/models")] == [200, 401]


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ('allowed_origins = ["*"]', "allow every origin without API keys"),
        ('allowed_origins = ["localhost:3000"]', "line 2"),
        ('tls_cert = "cert.pem"', "both `tls_cert` and `tls_key`"),
        ('tls_cert = "missing"\ntls_key = "key.pem"', "correct `tls_cert`"),
        ('tls_cert = "key.pem"\ntls_key = "key.pem"', "holds no certificate"),
        ('tls_cert = "cert.pem"\ntls_key = "cert.pem"', "holds no private key"),
        ('tls_cert = "cert.pem"\ntls_key = "other.pem"', "belongs to the first certificate"),
    ],
)
def test_an_unsafe_or_broken_setting_stops_the_start(home, setting, said):
    issue(home)
    trustme.CA().private_key_pem.write_to_path(home.path / "other.pem")
    done = home.config(f"[server]\n{setting}").drover(
        "serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"
    )
    assert done.returncode == 1 and said in done.stderr, done.stderr


def issue(home):
    """Writes a certificate for `localhost` from a new authority, and returns the authority's own file."""
    authority = trustme.CA()
    certificate = authority.issue_cert("localhost")
    certificate.cert_chain_pems[0].write_to_path(home.path / "cert.pem")
    certificate.private_key_pem.write_to_path(home.path / "key.pem")
    return home.write(f"authority-{id(authority)}.pem", authority.cert_pem.bytes().decode())


def test_tls_covers_both_listeners_and_a_reload_renews_it(home):
    first = issue(home)
    first_pem = first.read_text()
    service = home.config('[server]\ntls_cert = "cert.pem"\ntls_key = "key.pem"').serve()
    url, address = (it.replace("127.0.0.1", "localhost") for it in (service.http, service.grpc))

    def health(authority):
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=authority))
        with urllib.request.build_opener(https, urllib.request.ProxyHandler({})).open(
            f"{url}/health"
        ) as reply:
            return reply.status

    assert url.startswith("https://") and health(first_pem) == 200
    with grpc.secure_channel(address, grpc.ssl_channel_credentials(first.read_bytes()), NO_PROXY) as channel:
        assert b"127.0.0.1" in channel.unary_unary("/drover.v1.Models/List")(b"")
    remote = {"DROVER_ADDR": f"https://{address}", "SSL_CERT_FILE": str(first)}
    assert home.drover("ps", env=remote).returncode == 0
    plain = service.drover("ps")
    assert plain.returncode == 1 and "https://" in plain.stderr
    # With the service's own config, the command needs neither the name nor the authority.
    own = {"DROVER_ADDR": ""}
    home.config(f'grpc = "{service.grpc}"')
    assert home.drover("ps", env=own).returncode == 0

    second_pem = issue(home).read_text()
    assert home.drover("ps", env=own).returncode == 1
    reload(service)
    assert health(second_pem) == 200 and home.drover("ps", env=own).returncode == 0
    with pytest.raises(urllib.error.URLError):
        health(first_pem)
