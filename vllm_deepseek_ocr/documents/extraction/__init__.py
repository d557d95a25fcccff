"""Fields that a language model takes from a document, and their evidence on its pages."""
