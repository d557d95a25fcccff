"""From stored pages to whole documents, in every format."""
