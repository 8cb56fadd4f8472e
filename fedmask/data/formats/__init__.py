"""One reader for each annotation format. Each yields `RawAnnotation`s, and skips invalid files."""
