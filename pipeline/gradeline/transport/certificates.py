"""The names that a server's self-signed certificate must cover."""

import ipaddress
import socket
from collections.abc import Iterable

import psutil
from cryptography import x509


def get_subject_alternative_names(hosts: Iterable[str]) -> list[x509.GeneralName]:
    """Return this machine's host name and each of `hosts`, without duplicates.

    A wildcard address (`0.0.0.0` or `::`) stands for `localhost` and the current address of
    every network interface, since no client connects to the wildcard itself.
    """
    names: list[x509.GeneralName] = []
    for host in (socket.gethostname(), *hosts):
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            names.append(x509.DNSName(host.encode("idna").decode()))
            continue
        if address.is_unspecified:
            names += [x509.DNSName("localhost"), *map(x509.IPAddress, _get_interface_addresses())]
        else:
            names.append(x509.IPAddress(address))
    return list(dict.fromkeys(names))


def _get_interface_addresses() -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    return [
        ipaddress.ip_address(entry.address.partition("%")[0])
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    ]
