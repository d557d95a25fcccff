"""From a picture to the views that the encoder reads. Needs neither torch nor vLLM."""
