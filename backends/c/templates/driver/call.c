
static int32_t read_integer(const struct call *call, uint32_t buffer) {
    int32_t value;
    const size_t *growing = call->instance->growing, at = buffers[buffer].at;
    if (is_growing(&buffers[buffer]) && growing[at] == growing[at + 1]) return 0;
    memcpy(&value, address(call, buffer), sizeof value);
    return value;
}

static const struct variant *variant_of(const struct call *call) {
    return &variants[VARIANT_COUNT > 1 ? call->instance->variant : 0];
}

static int reported_fault(const struct call *call) {
    const int32_t status = HAS_STATUS ? read_integer(call, STATUS_BUFFER) : 0;
    return status ? MODEL_ERROR_CHECK + (int)variant_of(call)->first_fault + (int)status - 1 : MODEL_OK;
}

struct job {
    kernel_function *function;
    void *arrays[MOST_ARRAYS + 1];
    ptrdiff_t sizes[MODEL_DIMS + 1];
};

static void work(void *argument, ptrdiff_t begin, ptrdiff_t end) {
    const struct job *job = argument;
    job->function(job->arrays, job->sizes, begin, end);
}

static void dispatch(struct call *call, const struct kernel *kernel, const uint32_t *list) {
    const model_instance *instance = call->instance;
    const ptrdiff_t groups = evaluate_count(&call->layout, kernel->groups);
    struct job job;
    job.function = kernel->function;
    for (int k = 0; k < kernel->array_count; ++k) job.arrays[k] = address(call, list[k + 1]);
    for (int k = 0; k < kernel->dimension_count && k < MODEL_DIMS; ++k) {
        job.sizes[k] = call->layout.dims[lists[kernel->dimension_list + (uint32_t)k]];
    }
    if (groups > 1 && instance->parallel_for) {
        instance->parallel_for(instance->parallel_context, work, &job, groups);
    } else if (groups > 0) {
        work(&job, 0, groups);
    }
    if (instance->after_dispatch) instance->after_dispatch(instance->after_dispatch_context, list[0]);
}

static int follow_steps(struct call *call) {
    for (uint32_t next = variant_of(call)->first_step; !call->layout.overflowed;) {
        const struct step *step = &steps[next++];
        if (step->operation == DISPATCH) {
            for (int k = 0; MODEL_GROWING_SLOTS > 0 && k < kernels[step->first].array_count; ++k) {
                const int error = make_room(call, lists[step->second + 1 + (uint32_t)k]);
                if (error) return error;
            }
            dispatch(call, &kernels[step->first], &lists[step->second]);
            continue;
        }
        const int fault = reported_fault(call);
        if (fault) return fault;
        if (SETS_SIZES && step->operation == SET_SIZE) {
            call->layout.dims[step->second] = narrow(&call->layout, evaluate(&call->layout, step->first));
            continue;
        }
        switch (step->operation) {
        case REQUIRE:
            if (evaluate(&call->layout, step->first) < 0) return MODEL_ERROR_CHECK + (int)step->second;
            break;
        case READ_SIZE:
            call->layout.dims[step->second] = read_integer(call, step->first);
            break;
        case JUMP_UNLESS:
            if (!read_integer(call, step->first)) next = step->second;
            break;
        case JUMP:
            next = step->second;
            break;
        default:
            return MODEL_OK;
        }
    }
    return MODEL_ERROR_RANGE;
}

static int is_aligned(const void *pointer, size_t alignment) {
    return (uintptr_t)pointer % alignment == 0;
}

/* Notes a sentence for model_explain. Firmware has none, to save its flash. */
static int explained(model_instance *instance, int error, uint32_t sentence) {
    if (MODEL_CAN_GROW) instance->failure = sentences[sentence];
    return error;
}

static int has_bound(const struct port *port) {
    const struct formula *bytes = &formulas[port->bytes];
    return MODEL_GROWING_SLOTS == 0 || bytes->operation != CONSTANT || bytes->value >= 0;
}

int model_run(model_instance *instance, const void *const *inputs, void *const *outputs) {
    explained(instance, MODEL_OK, 0);
    if (instance->variant < 0) return MODEL_ERROR_PROCESSOR;
    if (!instance->weights) return MODEL_ERROR_WEIGHTS;
    for (int k = 0; inputs && k < MODEL_INPUTS; ++k) {
        if (!is_aligned(inputs[k], ports[k].element_bytes)) return MODEL_ERROR_ARGUMENT;
    }
    for (int k = 0; outputs && k < MODEL_OUTPUTS; ++k) {
        if (!is_aligned(outputs[k], ports[MODEL_INPUTS + k].element_bytes)) return MODEL_ERROR_ARGUMENT;
        if (outputs[k] && !has_bound(&ports[MODEL_INPUTS + k])) {
            return explained(instance, MODEL_ERROR_ARGUMENT, FIRST_OUTPUT_SENTENCE + (uint32_t)k);
        }
    }
    struct call call;
    call.instance = instance;
    call.inputs = inputs;
    call.outputs = outputs;
    int error = lay_out(&call.layout, instance->dims);
    if (error) return explained(instance, error, call.layout.sentence);
    error = start_arena(&call);
    if (error) return error;
    if (HAS_STATUS) memset(address(&call, STATUS_BUFFER), 0, sizeof(int32_t));
    error = follow_steps(&call);
    for (int k = 0; MODEL_GROWING_SLOTS > 0 && !error && k < MODEL_OUTPUTS; ++k) {
        error = make_room(&call, ports[MODEL_INPUTS + k].buffer);
    }
    if (error) return error;
    memcpy(instance->last_dims, call.layout.dims, sizeof instance->last_dims);
    for (int k = 0; k < MODEL_DIMS; ++k) {
        if (dimensions[k].source == CARRIED) instance->dims[k] = evaluate_count(&call.layout, dimensions[k].next);
    }
    return MODEL_OK;
}
