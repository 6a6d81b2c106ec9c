"""The shadow model, which grades the same pieces as the line without reaching the sorter."""
