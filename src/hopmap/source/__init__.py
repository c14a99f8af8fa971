"""Where raw bytes come from: the live machine, a folder, an archive or a snapshot."""
