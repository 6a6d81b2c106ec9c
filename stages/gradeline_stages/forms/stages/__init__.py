"""The stages of a form job."""
