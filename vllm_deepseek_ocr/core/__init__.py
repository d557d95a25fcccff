"""What every other folder uses: the schema, geometry, text, imaging, prompts and errors."""
