"""`document.docx`. These modules need the extra `docx`."""
