"""Where the plugin stands against vLLM's built-in model on a GPU. Nothing is downloaded.

Full-size random weights are made to write recorded real outputs, so lengths and the acceptance of
drafts are real. Both models get the repeat guard, and pages that are already rendered.

One command is one part: it stops by its deadline, and the same command carries on from there.
The results folder is all that has to be kept between parts.

    python -m benchmarks.gpu RESULTS --replay DATA/drafts DATA/gazette --checkpoint DATA/tokenizer
"""
