"""The stages that read paper forms."""
