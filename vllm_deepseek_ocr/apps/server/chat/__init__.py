"""Documents sent in OpenAI's way: a file in a request to the chat or Responses route."""
