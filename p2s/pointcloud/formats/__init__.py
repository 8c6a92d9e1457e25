"""One reader, and where labels can be stored one writer, for each file format."""
