"""Writers of other tools' topology files."""
