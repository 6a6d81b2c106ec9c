"""Registration of a scan against a template's reference pages."""
