from integration.console.conftest import serve

__all__ = ["serve"]
