"""Chooses the proxy for one URL. httpx would set up every proxy in the environment, and fail on any of them."""

import ipaddress
import urllib.request
from contextlib import suppress
from importlib.util import find_spec

import httpx

from anaume.errors import ServiceError

# A proxy's loopback is not the caller's.
_ALWAYS_DIRECT = ("localhost", "127.0.0.0/8", "::1")


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    kind = url.scheme if proxies.get(url.scheme) else "all"
    direct = [*_ALWAYS_DIRECT, *proxies.get("no", "").split(",")]
    if not (address := proxies.get(kind)) or any(_covers(entry.strip().lower(), url) for entry in direct):
        return None
    variable, otherwise = f"{kind.upper()}_PROXY", f"or add {url.host} to NO_PROXY"
    try:
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
    except (httpx.InvalidURL, ValueError):  # Their messages may show the proxy's password.
        raise ServiceError(f"{variable} is not an http, https or socks5 URL. Correct it, {otherwise}.") from None
    if proxy.url.scheme.startswith("socks") and not find_spec("socksio"):
        raise ServiceError(f"{variable} names a SOCKS proxy. Run pip install 'httpx[socks]', {otherwise}.")
    return proxy


def _covers(entry: str, url: httpx.URL) -> bool:
    """An entry of NO_PROXY is *, a range of addresses, or a domain with its subdomains, perhaps with a port."""
    with suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    name = entry.removeprefix(f"{url.scheme}://").removeprefix("all://").lstrip("*.").rstrip("/")
    hosts = (url.host, url.netloc.decode())
    return entry == "*" or any(name and f".{host}".endswith(f".{name}") for host in hosts)
