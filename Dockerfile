# vLLM's own image has its CUDA build and the compilers that it needs at run time.
FROM vllm/vllm-openai:v0.36.0

RUN apt-get update \
    && apt-get install --yes --no-install-recommends tesseract-ocr tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY vllm_deepseek_ocr /src/vllm_deepseek_ocr
RUN python3 -m pip install --no-cache-dir '/src[docx,pdf]' && rm -rf /src

VOLUME /data
EXPOSE 8000
# A container's loopback cannot be reached from outside it. `docker run -p` says who can connect.
# tini collects the Tesseracts of workers that were ended.
ENTRYPOINT ["tini", "--", "vllm-ocr", "serve", "--host=0.0.0.0", "--data-dir=/data"]
