"""Every name that we take from vLLM beyond what `vllm` itself exports, by where vLLM keeps it."""

from importlib.metadata import version

_LAYERS = "vllm.model_executor.layers"
_MODELS = "vllm.model_executor.models"
_RUNNER = "vllm.v1.worker.gpu"

# By module.
IMPORTED = {
    "vllm.compilation.decorators": "should_torch_compile_mm_encoder support_torch_compile",
    "vllm.forward_context": "get_forward_context",
    f"{_LAYERS}.dash_attention": "PAGE_POSITIONS_KEY TOKEN_ROLES_KEY prompt_page_positions",
    "vllm.config": """
        CUDAGraphMode CompilationMode ModelConfig MultiModalConfig SpeculativeConfig VllmConfig""",
    "vllm.config.cache": "CacheDType",
    "vllm.config.model": "DEFAULT_RENDERER_NUM_WORKERS",
    "vllm.config.multimodal": "MultiModalDummyOptions",
    "vllm.connections": """
        HTTPConnection HTTPResponseSizeExceededError MediaDownloadSizeExceededError""",
    "vllm.distributed": "get_tp_group",
    "vllm.engine.arg_utils": "AsyncEngineArgs EngineArgs",
    "vllm.engine.protocol": "EngineClient",
    "vllm.entrypoints.cli.serve": "ServeSubcommand",
    "vllm.entrypoints.common.startup": "cli_env_setup",
    "vllm.entrypoints.serve.engine.protocol": "ErrorResponse",
    "vllm.entrypoints.serve.middleware.authenticate": "AuthenticationMiddleware",
    "vllm.entrypoints.serve.utils.api_utils": "load_aware_call",
    "vllm.exceptions": """
        MaxQueuedTokensError QueueOverflowError VLLMClientError VLLMValidationError""",
    "vllm.inputs": "MultiModalDataDict MultiModalHashes MultiModalInput",
    "vllm.logger": "configure_logging_from_args init_logger",
    f"{_LAYERS}.attention": "MMEncoderAttention",
    f"{_LAYERS}.fused_moe": "FusedMoEConfig FusedMoEMethodBase RoutedExperts",
    f"{_LAYERS}.fused_moe.activation": "MoEActivation",
    f"{_LAYERS}.fused_moe.oracle.unquantized": "UnquantizedMoeBackend",
    f"{_LAYERS}.fused_moe.unquantized_fused_moe_method": "UnquantizedFusedMoEMethod",
    f"{_LAYERS}.layernorm": "RMSNorm",
    f"{_LAYERS}.linear": """
        ColumnParallelLinear LinearBase QKVParallelLinear RowParallelLinear
        UnquantizedLinearMethod""",
    f"{_LAYERS}.quantization": "register_quantization_config",
    f"{_LAYERS}.quantization.base_config": "QuantizationConfig",
    f"{_LAYERS}.rotary_embedding": "RotaryEmbedding",
    f"{_LAYERS}.vocab_parallel_embedding": """
        ParallelLMHead UnquantizedEmbeddingMethod VocabParallelEmbedding""",
    "vllm.model_executor.model_loader.reload.layerwise": "initialize_online_processing",
    "vllm.model_executor.model_loader.reload.types": "WeightReloadValidator",
    f"{_MODELS}.config": """
        MODELS_CONFIG_MAP UnlimitedOCRForCausalLMConfig VerifyAndUpdateConfig
        register_model_config""",
    f"{_MODELS}.deepencoder": "deepencoder_rel_pos_attention",
    f"{_MODELS}.deepseek_v2": "DeepseekAttention DeepseekV2Model",
    f"{_MODELS}.interfaces": """
        MultiModalEmbeddings SupportsEncoderCudaGraph SupportsLoRA SupportsMultiModal SupportsPP""",
    f"{_MODELS}.module_mapping": "MultiModelKeys",
    f"{_MODELS}.utils": """
        AutoWeightsLoader StageMissingLayer WeightsMapper init_vllm_registered_model
        maybe_prefix""",
    f"{_MODELS}.vision": "is_vit_use_data_parallel run_dp_sharded_vision_model",
    "vllm.multimodal": "MULTIMODAL_REGISTRY",
    "vllm.multimodal.hasher": "MultiModalHasher",
    "vllm.multimodal.inputs": "MultiModalFieldConfig MultiModalKwargsItems",
    "vllm.multimodal.media": "ImageMediaIO MEDIA_CONNECTOR_REGISTRY MediaIO MediaWithBytes",
    "vllm.multimodal.parse": """
        ImageEmbeddingItems ImageProcessorItems ModalityDataItems MultiModalDataItems
        MultiModalDataParser""",
    "vllm.multimodal.processing": """
        BaseDummyInputsBuilder BaseMultiModalProcessor BaseProcessingInfo ProcessorInputs
        PromptReplacement PromptUpdate TimingContext""",
    "vllm.outputs": "CompletionOutput",
    "vllm.platforms": "builtin_platform_plugins current_platform",
    "vllm.platforms.cpu": "CpuPlatform",
    "vllm.plugins": "PLATFORM_PLUGINS_GROUP",
    "vllm.renderers.chat_utils": """
        MultiModalItemTracker load_chat_template parse_chat_messages parse_chat_messages_async""",
    "vllm.renderers.hf": "HfRenderer",
    "vllm.renderers.params": "ChatParams TokenizeParams",
    "vllm.renderers.unlimited_ocr2": "UnlimitedOCR2Renderer",
    "vllm.transformers_utils.config": "get_safetensors_params_metadata",
    "vllm.transformers_utils.configs.deepseek_vl2": "DeepseekVLV2Config",
    "vllm.renderers.registry": "RENDERER_REGISTRY",
    "vllm.sampling_params": "RequestOutputKind SamplingParams SamplingType",
    "vllm.sequence": "IntermediateTensors",
    "vllm.tokenizers": "TokenizerRegistry cached_tokenizer_from_config",
    "vllm.triton_utils.dispatcher": "register_kernels",
    "vllm.usage.usage_lib": "UsageContext",
    "vllm.utils.argparse_utils": "FlexibleArgumentParser",
    "vllm.utils.cache": "LRUCache",
    "vllm.utils.cpu_resource_utils": "get_memory_node_info",
    "vllm.utils.import_utils": "import_pynvml resolve_obj_by_qualname",
    "vllm.utils.platform_utils": "is_pin_memory_available",
    "vllm.utils.math_utils": "cdiv round_up",
    "vllm.utils.torch_utils": "available_cpu_count set_random_seed",
    "vllm.v1.attention.backend": """
        AttentionBackend AttentionImpl AttentionMetadataBuilder AttentionType
        CommonAttentionMetadata""",
    "vllm.v1.core.sched.async_scheduler": "AsyncScheduler",
    "vllm.v1.core.sched.output": "NewRequestData SchedulerOutput",
    "vllm.v1.core.sched.scheduler": "Scheduler",
    "vllm.v1.engine.async_llm": "AsyncLLM",
    "vllm.v1.kv_cache_interface": "KVCacheSpec",
    "vllm.v1.kv_cache_layout": "KVCacheLayout",
    "vllm.v1.outputs": "DraftTokenIds ModelRunnerOutput",
    "vllm.v1.request": "Request",
    "vllm.v1.worker.cpu.model_runner": "CPUModelRunner",
    "vllm.v1.worker.cpu_worker": "CPUWorker",
    "vllm.v1.worker.encoder_cudagraph_defs": """
        EncoderCudaGraphCaptureInputs EncoderCudaGraphConfig EncoderCudaGraphPathConfig
        EncoderCudaGraphReplayBuffers EncoderItemSpec""",
    f"{_RUNNER}.buffer_utils": "UvaBackedTensor",
    f"{_RUNNER}.input_batch": "InputBatch",
    f"{_RUNNER}.sample.logits_processor": "LogitsContext LogitsProcRequestState LogitsProcessor",
    f"{_RUNNER}.spec_decode.speculator": "BaseSpeculator",
    f"{_RUNNER}.spec_decode.speculator_config": """
        SpeculatorConfig register_speculative_method registered_speculative_methods""",
    f"{_RUNNER}.states": "RequestState",
    "vllm.v1.worker.gpu_worker": "init_worker_distributed_environment",
}

# Methods and class settings, by the class that ours derives from. `__init__` is here only where
# vLLM builds ours with the parameters of its own.
OVERRIDDEN = {
    "vllm.compilation.wrapper.TorchCompileWithNoGuardsWrapper": "forward",
    "vllm.entrypoints.serve.middleware.authenticate.AuthenticationMiddleware": "__call__",
    "vllm.connections.HTTPConnection": "get_async_response",
    f"{_LAYERS}.fused_moe.unquantized_fused_moe_method.UnquantizedFusedMoEMethod": """
        __init__ forward_native process_weights_after_loading""",
    f"{_LAYERS}.layernorm.RMSNorm": "forward_native",
    f"{_LAYERS}.linear.UnquantizedLinearMethod": "apply process_weights_after_loading",
    f"{_LAYERS}.quantization.base_config.QuantizationConfig": """
        from_config get_config_filenames get_min_capability get_name get_quant_method
        get_supported_act_dtypes""",
    f"{_LAYERS}.rotary_embedding.RotaryEmbedding": "forward_native",
    f"{_LAYERS}.vocab_parallel_embedding.UnquantizedEmbeddingMethod": """
        apply embedding process_weights_after_loading""",
    "vllm.model_executor.model_loader.reload.types.WeightReloadValidator": "validate_weight_reload",
    f"{_MODELS}.config.VerifyAndUpdateConfig": """
        verify_and_update_config verify_and_update_model_config""",
    f"{_MODELS}.interfaces.SupportsEncoderCudaGraph": """
        encoder_cudagraph_forward encoder_eager_forward get_encoder_cudagraph_budget_range
        get_encoder_cudagraph_config get_encoder_cudagraph_item_specs get_max_frames_per_video
        postprocess_encoder_output prepare_encoder_cudagraph_capture_inputs
        prepare_encoder_cudagraph_replay_buffers select_encoder_cudagraph_items""",
    f"{_MODELS}.interfaces.SupportsMultiModal": """
        embed_multimodal get_placeholder_str supports_encoder_tp_data""",
    f"{_MODELS}.interfaces.SupportsPP": "forward",
    "vllm.multimodal.media.ImageMediaIO": "load_base64 load_bytes",
    "vllm.multimodal.media.MediaIO": "get_max_bytes load_base64 load_bytes load_file",
    "vllm.multimodal.parse.MultiModalDataParser": "_parse_image_data",
    "vllm.multimodal.processing.BaseDummyInputsBuilder": "get_dummy_mm_data get_dummy_text",
    "vllm.multimodal.processing.BaseMultiModalProcessor": """
        __init__ _apply_hf_processor_main _get_mm_fields_config _get_mm_hashes _get_prompt_updates
        apply get_dummy_inputs""",
    "vllm.multimodal.processing.BaseProcessingInfo": """
        get_data_parser get_mm_max_tokens_per_item get_supported_mm_limits""",
    "vllm.platforms.cpu.CpuPlatform": """
        apply_config_platform_defaults check_and_update_config get_attn_backend_cls import_kernels
        register_triton_kernel_overrides supported_dtypes""",
    "vllm.plugins.endpoint_plugins.interface.EndpointPlugin": """
        attach_router init_state name required_tasks""",
    "vllm.renderers.hf.HfRenderer": """
        process_for_engine process_for_engine_async render_messages render_messages_async
        shutdown tokenize_prompt tokenize_prompt_async""",
    "vllm.renderers.unlimited_ocr2.UnlimitedOCR2Renderer": """
        process_for_engine process_for_engine_async render_messages render_messages_async
        shutdown tokenize_prompt tokenize_prompt_async""",
    "vllm.transformers_utils.configs.deepseek_vl2.DeepseekVLV2Config": "model_type",
    f"{_MODELS}.utils.WeightsMapper": "map_name",
    "vllm.v1.attention.backend.AttentionBackend": """
        supports_rswa
        forward_includes_kv_cache_update get_builder_cls get_impl_cls get_name supported_dtypes
        supported_kv_cache_dtypes supported_kv_cache_layouts""",
    "vllm.v1.attention.backend.AttentionImpl": "__init__ forward",
    "vllm.v1.attention.backend.AttentionMetadataBuilder": "__init__ build",
    "vllm.v1.core.sched.async_scheduler.AsyncScheduler": "schedule update_from_output",
    "vllm.v1.core.sched.scheduler.Scheduler": "schedule",
    "vllm.v1.worker.cpu_worker.CPUWorker": """
        determine_available_memory execute_model init_device load_model take_draft_token_ids""",
    f"{_RUNNER}.sample.logits_processor.LogitsProcessor": """
        __init__ add_request apply apply_staged_writes validate_params""",
    f"{_RUNNER}.spec_decode.speculator.BaseSpeculator": """
        add_request capture init_cudagraph_manager propose shutdown""",
    f"{_RUNNER}.spec_decode.speculator_config.SpeculatorConfig": """
        configure prefer_dense_token_history speculator_class""",
}

# Our classes that follow a protocol without deriving from it.
PROTOCOLS = {
    "vllm_deepseek_ocr.apps.server.routes.Routes": (
        "vllm.plugins.endpoint_plugins.interface.EndpointPlugin"
    ),
}

# What we read, set or call, by the class or module that has it.
ATTRIBUTES = {
    "vllm.config.offload.OffloadConfig": "uva",
    "vllm.config.offload.UVAOffloadConfig": "cpu_offload_gb",
    "vllm.config.AuxOutputConfig": "enabled",
    "vllm.config.CUDAGraphMode": "NONE",
    "vllm.forward_context.ForwardContext": "attn_metadata slot_mapping",
    f"{_LAYERS}.attention.Attention": "kv_cache layer_name",
    f"{_LAYERS}.fused_moe.runner.moe_runner.MoERunner": "routed_experts",
    "vllm.config.CacheConfig": """
        block_size cache_dtype gpu_memory_utilization kv_cache_memory_bytes kv_cache_size_tokens""",
    "vllm.config.CompilationConfig": """
        cudagraph_capture_sizes cudagraph_mm_encoder cudagraph_mode custom_ops
        decode_cudagraph_capture_request_sizes max_cudagraph_capture_size
        max_decode_cudagraph_capture_requests max_prefill_cudagraph_capture_tokens mode
        prefill_cudagraph_capture_token_sizes""",
    "vllm.config.CompilationMode": "NONE",
    "vllm.config.compilation.CUDAGraphCaptureDefaults": "max_prefill_tokens",
    "vllm.config.DeviceConfig": "device_type",
    "vllm.config.KernelConfig": "enable_jit_warmup",
    "vllm.config.LoRAConfig": "target_modules",
    "vllm.config.LoadConfig": "load_format",
    "vllm.config.ModelConfig": """
        allowed_local_media_path allowed_media_domains architecture architectures dtype
        generation_config get_head_size get_inputs_embeds_size get_multimodal_config
        get_num_kv_heads get_num_layers get_vocab_size hf_config hf_text_config is_moe
        logits_processors logprobs_mode max_model_len model override_generation_config quantization
        return_sampling_mask runner_type seed skip_tokenizer_init tokenizer_mode
        head_dtype rswa_window renderer_num_workers try_get_generation_config""",
    "vllm.config.MultiModalConfig": """
        enable_mm_embeds get_limit_per_prompt mm_encoder_only mm_hasher_algorithm
        mm_processor_cache_gb mm_processor_cache_type mm_processor_kwargs skip_mm_profiling""",
    "vllm.config.ParallelConfig": """
        data_parallel_size distributed_executor_backend enable_ep_weight_filter
        enable_eplb enable_expert_parallel local_world_size pipeline_parallel_size
        tensor_parallel_size worker_cls world_size""",
    "vllm.config.SchedulerConfig": """
        async_scheduling disable_chunked_mm_input enable_chunked_prefill encoder_cache_size
        max_num_active_seqs max_num_batched_tokens max_num_encoder_input_tokens
        max_num_scheduled_tokens max_num_seqs scheduler_cls""",
    "vllm.config.SpeculativeConfig": """
        custom_method num_speculative_tokens num_speculative_tokens_per_batch_size
        target_model_config target_parallel_config""",
    "vllm.config.VllmConfig": """
        additional_config cache_config compilation_config device_config kernel_config load_config
        lora_config model_config num_speculative_tokens parallel_config quant_config
        aux_output_config is_mm_encoder_only kv_transfer_config scheduler_config
        offload_config speculative_config uniform_decode_query_len""",
    "vllm.connections.HTTPConnection": "get_async_client",
    "vllm.distributed.GroupCoordinator": "broadcast is_first_rank",
    "vllm.engine.arg_utils.AsyncEngineArgs": """
        add_cli_args data_parallel_size disable_log_stats from_cli_args model
        per_request_spec_decode_metrics pipeline_parallel_size return_sampling_mask scheduler_cls
        served_model_name spec_method spec_model spec_tokens speculative_config""",
    "vllm.engine.arg_utils.EngineArgs": """
        create_model_config encoder_cache_size max_num_batched_tokens max_num_seqs
        use_tqdm_on_load""",
    "vllm.engine.protocol.EngineClient": "errored generate model_config renderer vllm_config",
    "vllm.entrypoints.cli.serve.ServeSubcommand": "cmd subparser_init validate",
    "vllm.envs": """
        VLLM_CPU_OMP_THREADS_BIND VLLM_HOST_IP VLLM_IMAGE_FETCH_TIMEOUT VLLM_LOGGING_LEVEL
        VLLM_CONFIGURE_LOGGING VLLM_LOGGING_CONFIG_PATH VLLM_LOGGING_STREAM
        VLLM_MAX_IMAGE_PIXELS VLLM_MEDIA_CONNECTOR VLLM_PLUGINS VLLM_USE_RUST_FRONTEND
        VLLM_WORKER_MULTIPROC_METHOD""",
    f"{_LAYERS}.fused_moe.FusedMoEConfig": "has_bias",
    f"{_LAYERS}.fused_moe.RoutedExperts": "activation apply_router_weight_on_input expert_map",
    f"{_LAYERS}.fused_moe.activation.MoEActivation": "SILU",
    f"{_LAYERS}.fused_moe.oracle.unquantized.UnquantizedMoeBackend": "OOT",
    f"{_LAYERS}.fused_moe.unquantized_fused_moe_method.UnquantizedFusedMoEMethod": """
        moe register_oot unquantized_backend""",
    f"{_LAYERS}.layernorm.RMSNorm": """
        has_weight register_oot variance_epsilon variance_size_override weight""",
    f"{_LAYERS}.linear.LinearBase": "quant_method",
    f"{_LAYERS}.rotary_embedding.RotaryEmbedding": """
        cos_sin_cache head_size is_neox_style register_oot rotary_dim""",
    f"{_LAYERS}.vocab_parallel_embedding.VocabParallelEmbedding": "params_dtype quant_method",
    f"{_MODELS}.deepseek_v2.DeepseekAttention": "attn head_dim o_proj qkv_proj rotary_emb",
    f"{_MODELS}.deepseek_v2.DeepseekV2DecoderLayer": """
        input_layernorm mlp post_attention_layernorm self_attn""",
    f"{_MODELS}.deepseek_v2.DeepseekV2MLP": "down_proj gate_up_proj",
    f"{_MODELS}.deepseek_v2.DeepseekV2MoE": "experts gate routed_scaling_factor shared_experts",
    f"{_MODELS}.deepseek_v2.DeepseekV2Model": "aux_hidden_state_layers config layers norm",
    f"{_MODELS}.interfaces.SupportsMultiModal": "_mark_language_model _mark_tower_model",
    f"{_MODELS}.interfaces.SupportsPP": "make_empty_intermediate_tensors",
    f"{_MODELS}.module_mapping.MultiModelKeys": "from_string_field",
    f"{_MODELS}.utils.AutoWeightsLoader": "load_weights",
    f"{_MODELS}.utils.WeightsMapper": "orig_to_new_prefix",
    "vllm.logger._VllmLogger": "info_once warning_once",
    "vllm.multimodal.MULTIMODAL_REGISTRY": "register_processor",
    "vllm.multimodal.cache.BaseMultiModalProcessorCache": "is_cached_item",
    "vllm.multimodal.hasher.MultiModalHasher": "hash_kwargs",
    "vllm.multimodal.inputs.MultiModalFieldConfig": "batched",
    "vllm.multimodal.media.ImageMediaIO": "rgba_background_color",
    "vllm.multimodal.media.MEDIA_CONNECTOR_REGISTRY": "load",
    "vllm.multimodal.media.MediaConnector": "load_from_url load_from_url_async",
    "vllm.multimodal.media.MediaWithBytes": "io_config original_bytes",
    "vllm.multimodal.parse.ModalityDataItems": "get_all",
    "vllm.multimodal.parse.MultiModalDataItems": "get_count",
    "vllm.multimodal.processing.BaseDummyInputsBuilder": "info",
    "vllm.multimodal.processing.BaseMultiModalProcessor": "info",
    "vllm.multimodal.processing.BaseProcessingInfo": """
        ctx get_tokenizer model_id validate_num_items""",
    "vllm.multimodal.processing.InputProcessingContext": "get_mm_config model_config",
    "vllm.multimodal.processing.ProcessorInputs": """
        hf_processor_mm_kwargs mm_data_items mm_uuid_items prompt""",
    "vllm.outputs.CompletionOutput": "spec_decode_metrics",
    "vllm.platforms.interface.Platform": """
        get_cudagraph_capture_defaults is_cpu is_cuda is_cuda_alike has_device_capability
        get_decode_cudagraph_capture_grid get_device_capability get_device_name
        get_device_total_memory uses_standalone_cpu_model_runner""",
    "vllm.renderers.chat_utils.MultiModalItemTracker": "download_budget",
    "vllm.renderers.hf.HfRenderer": """
        _mm_processor_only_cache default_chat_tok_params get_mm_processor get_tokenizer
        mm_processor mm_processor_cache model_config render_chat_async tokenizer""",
    "vllm.renderers.params.ChatParams": "chat_template chat_template_kwargs media_io_kwargs",
    "vllm.renderers.params.TokenizeParams": "add_special_tokens",
    "vllm.entrypoints.serve.middleware.authenticate.AuthenticationMiddleware": "app verify_token",
    "vllm.renderers.registry.RENDERER_REGISTRY": "register",
    "vllm.sampling_params.RequestOutputKind": "DELTA",
    "vllm.sampling_params.SamplingParams": "extra_args output_kind sampling_type stream_interval",
    "vllm.sampling_params.SamplingType": "RANDOM_SEED",
    "vllm.tokenizers.TokenizerRegistry": "register",
    "vllm.tokenizers.hf": "CachedHfTokenizer",
    "vllm.usage.usage_lib.UsageContext": "LLM_CLASS",
    "vllm.utils.cpu_resource_utils.MemoryNodeInfo": "available_memory",
    "vllm.v1.attention.backend.AttentionImpl": "head_size kv_cache_dtype num_heads scale",
    "vllm.v1.attention.backend.AttentionMetadataBuilder": "kv_cache_spec vllm_config",
    "vllm.v1.attention.backend.AttentionType": "DECODER",
    "vllm.v1.attention.backend.CommonAttentionMetadata": """
        block_table_tensor num_reqs query_start_loc seq_lens""",
    "vllm.v1.attention.selector.AttentionSelectorConfig": "use_mla use_sparse",
    "vllm.v1.core.block_pool.BlockPool": "get_num_free_blocks",
    "vllm.v1.core.kv_cache_manager.KVCacheManager": "block_pool",
    "vllm.v1.core.sched.output.NewRequestData": "prompt_token_ids sampling_params",
    "vllm.v1.core.sched.output.SchedulerOutput": """
        num_scheduled_tokens scheduled_encoder_inputs scheduled_new_reqs
        scheduled_spec_decode_tokens total_num_scheduled_tokens""",
    "vllm.v1.core.sched.scheduler.Scheduler": """
        block_size kv_cache_manager max_num_active_reqs max_num_scheduled_tokens
        num_waiting_for_streaming_input vllm_config waiting
        dynamic_sd_lookup finished_req_ids num_spec_tokens running scheduler_config""",
    "vllm.v1.engine.async_llm.AsyncLLM": "collective_rpc from_engine_args shutdown",
    "vllm.v1.kv_cache_interface.KVCacheSpec": "block_size",
    "vllm.v1.kv_cache_layout.KVCacheLayout": "LBNHC",
    "vllm.v1.metrics.stats.RequestSpecDecodeMetrics": "to_dict",
    "vllm.v1.outputs.DraftTokenIds": "draft_token_ids req_ids",
    "vllm.v1.outputs.ModelRunnerOutput": "req_ids sampled_token_ids",
    "vllm.v1.request.Request": """
        has_encoder_inputs num_computed_tokens num_output_placeholders num_preemptions num_tokens
        num_tokens_with_spec priority request_id sampling_params spec_token_ids""",
    "vllm.v1.worker.cpu.model_runner.CPUModelRunner": "req_states speculator",
    "vllm.v1.worker.cpu_worker.CPUWorker": """
        cache_config device distributed_init_method get_model local_rank model_config model_runner
        parallel_config rank vllm_config""",
    f"{_RUNNER}.buffer_utils.StagedWriteTensor": "gpu",
    f"{_RUNNER}.buffer_utils.UvaBackedTensor": "copy_to_uva gpu np",
    f"{_RUNNER}.input_batch.InputBatch": """
        idx_mapping idx_mapping_np num_reqs seq_lens_cpu_upper_bound""",
    f"{_RUNNER}.sample.logits_processor.LogitsContext": """
        expanded_idx_mapping expanded_local_pos idx_mapping_np input_ids pos""",
    f"{_RUNNER}.sample.logits_processor.LogitsProcRequestState": """
        all_token_ids device max_num_reqs prompt_len""",
    f"{_RUNNER}.states.RequestState": """
        all_token_ids max_num_reqs prompt_len req_id_to_index total_len""",
}

# The Triton kernels that our CPU platform replaces, by module.
KERNELS = {
    f"{_RUNNER}.block_table": "_compute_slot_mappings_kernel _gather_block_tables_kernel",
    f"{_RUNNER}.buffer_utils": "_apply_write_kernel",
    f"{_RUNNER}.input_batch": """
        _combine_sampled_and_draft_tokens_kernel _expand_idx_mapping_kernel
        _get_num_sampled_and_rejected_kernel _post_update_kernel
        _post_update_num_computed_tokens_kernel _prepare_pos_seq_lens_kernel
        _prepare_prefill_inputs_kernel""",
    f"{_RUNNER}.sample.gumbel": "_gumbel_combine_kernel _gumbel_sample_kernel _temperature_kernel",
    f"{_RUNNER}.sample.logprob": "_ranks_kernel _topk_log_softmax_kernel",
    f"{_RUNNER}.sample.min_p": "_min_p_kernel",
    f"{_RUNNER}.sample.penalties": "_penalties_kernel",
    f"{_RUNNER}.spec_decode.rejection_sampler": """
        _flatten_sampled_kernel _gather_draft_sampled_kernel""",
    f"{_RUNNER}.spec_decode.rejection_sampler_utils": """
        _compute_local_logits_stats_kernel _insert_resampled_kernel _rejection_kernel
        _resample_kernel""",
}

# What no class declares: hooks that vLLM looks for, registered weights, operators, keywords, keys
# and messages. Each is found in the text of the module that relies on it.
MENTIONED = {
    "vllm._custom_ops": ["fused_add_rms_norm", "rms_norm", "rotary_embedding"],
    "vllm.entrypoints.common.cli_args": ["chat_template", "grpc", "model_tag"],
    "vllm.lora.model_manager": ["get_mm_mapping"],
    f"{_LAYERS}.activation": [
        "gelu_and_mul",
        "gelu_fast",
        "gelu_new",
        "gelu_quick",
        "gelu_tanh_and_mul",
    ],
    f"{_LAYERS}.attention.attention": ["do_kv_cache_update"],
    f"{_LAYERS}.fused_moe.unquantized_fused_moe_method": ["w13_weight", "w2_weight"],
    f"{_LAYERS}.linear": ["weight_loader"],
    f"{_LAYERS}.utils": ["convert_weight_packed"],
    "vllm.model_executor.model_loader.default_loader": [
        "hf_to_vllm_mapper",
        "load_weights",
        "Loading weights took",
    ],
    "vllm.model_executor.model_loader.weight_utils": ["process_weights_after_loading"],
    f"{_MODELS}.interfaces_base": ["compute_logits"],
    "vllm.multimodal.processing.processor": ["Cache miss"],
    "vllm.renderers.base": ["skip_mm_cache"],
    "vllm.v1.metrics.stats": ["num_accepted_draft_tokens", "num_spec_steps"],
    "vllm.v1.worker.cpu_worker": ["init_cpu_memory_env"],
    f"{_RUNNER}.spec_decode": ["req_states"],
    # The lines of its log that `quiet.py` knows.
    "vllm.config.speculative": ["Using custom speculative method"],
    "vllm.config.vllm": ["Inductor compilation was disabled by user settings"],
    "vllm.config.scheduler": ["Using custom scheduler class"],
    f"{_RUNNER}.model_runner": ["Loading model from scratch"],
}

if version("vllm").startswith("0.35."):
    KERNELS["vllm.v1.sample.ops.topk_topp_triton"] = "_topk_topp_kernel"
else:
    MENTIONED["vllm._cpu_ops"] = [
        "cpu_topk_sampling",
        "cpu_topk_topp_exact",
        "cpu_topk_topp_sampling",
        "cpu_topp_sampling",
    ]
