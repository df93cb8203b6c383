"""A model as the golden of a recording."""

import copy
import re
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import torch
import transformers
from dumps import module, write_dump
from recordings import TOKENS, Computing, Net, train
from torch import nn

import opdiff


def decoder(layers=4, attention="sdpa"):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(vocab_size=100, initializer_range=0.1, pad_token_id=0, **sizes)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def scale(layer, factor):
    layer.register_forward_hook(lambda _, __, output: output * factor)


def against(golden, target, run, **options):
    with opdiff.record(target, "run", overwrite=True, **options) as recording:
        run(target, recording) if run.__code__.co_argcount == 2 else run(target)
    return opdiff.compare("run", golden)


def modules(result):
    assert result.verdict != "incomplete", result
    return [finding["module"] for finding in result.findings]


@pytest.mark.parametrize("operators", [True, False])
def test_three_faults_give_three_findings(operators):
    golden, target, ids = decoder(), decoder().bfloat16(), torch.arange(96).view(2, 48)
    assert against(golden, target, lambda model: model(ids), operators=operators).verdict == "rounding"
    scale(target.model.layers[0].mlp.act_fn, 3)
    target.model.layers[1].self_attn.scaling *= 1.1
    target.model.layers[3].input_layernorm.variance_epsilon = 1
    assert modules(against(golden, target, lambda model: model(ids), operators=operators)) == [
        "model.layers.0.mlp.act_fn",
        "model.layers.1.self_attn",
        "model.layers.3.input_layernorm",
    ]


def test_a_fault_that_the_output_hides_is_named():
    golden, target = Net(), Net().bfloat16()
    for model in golden, target:
        model.layers[1].down.weight.data *= 2**-10
    scale(target.layers[1].up, 1.05)
    result = against(golden, target, lambda model: model(TOKENS))
    assert modules(result) == ["layers.1.up"] and result.outputs[0]["error"] < 0.01


def test_the_outputs_are_those_of_a_free_run():
    golden, target = decoder(), decoder().bfloat16()
    (output,) = against(golden, target, lambda model: model(TOKENS)).outputs
    own, right = (model(TOKENS).logits.detach().double() for model in (target, golden))
    divergence = nn.functional.kl_div(own.log_softmax(-1), right.log_softmax(-1), reduction="sum", log_target=True)
    assert output == {
        "name": "logits",
        "error": pytest.approx(float((own - right).norm() / right.norm()), rel=1e-3),
        "top1_agreement": float((own.argmax(-1) == right.argmax(-1)).double().mean()),
        "kl_divergence": pytest.approx(float(divergence) / TOKENS.numel(), rel=1e-2),
    }


class Steeper(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return 1.05 * gradient


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_wrong_backward_pass_is_named(dtype):
    target = Net().to(dtype)
    assert modules(against(Net(), target, train)) == []
    target.layers[1].act.forward = lambda x: Steeper.apply(x.relu())
    assert modules(against(Net(), target, train)) == ["layers.1.act"]


def test_later_steps_run_on_the_targets_weights():
    def fit(model, recording):
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(3):
            if step == 2 and wrong:
                scale(model.layers[0].down, 1.01)
            train(model)
            optimizer.step()
            optimizer.zero_grad()
            recording.step()

    wrong = False
    healthy = against(Net(), Net(), fit)
    assert modules(healthy) == [] and "no optimizer" in healthy.warnings[0]
    wrong = True
    assert [(f["module"], f["step"]) for f in against(Net(), Net(), fit).findings] == [("layers.0.down", 2)]


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"cache_implementation": "static"}, {"use_cache": False}])
def test_generation_is_followed_through_the_cache(options):
    mask = torch.ones_like(TOKENS)
    mask[1, :4] = 0

    def generate(model):
        model.generate(TOKENS + 3, attention_mask=mask, max_new_tokens=4, do_sample=False, **options)

    def when_decoding(_, inputs, output):
        return output * (1 if inputs[0].shape[1] == TOKENS.shape[1] else 1.1)

    target = decoder(2).bfloat16()
    assert modules(against(decoder(2), target, generate)) == []
    target.model.layers[1].self_attn.k_proj.register_forward_hook(when_decoding)
    assert modules(against(decoder(2), target, generate)) == ["model.layers.1.self_attn.k_proj"]


def test_beams_with_the_cache_of_others_never_pass(monkeypatch):
    def generate(**options):
        return lambda model: model.generate(TOKENS[:1] + 3, max_new_tokens=8, **options)

    assert against(decoder(2), decoder(2).bfloat16(), generate(do_sample=True, num_return_sequences=3))
    with monkeypatch.context() as patch, opdiff.record(target := decoder(2).bfloat16(), "beams"):
        patch.setattr(transformers.cache_utils.DynamicLayer, "reorder_cache", lambda *_: None)
        generate(num_beams=3)(target)
    assert opdiff.compare("beams", decoder(2)).verdict == "incomplete"


def test_rejected_tokens_leave_the_goldens_cache_too():
    prompt = torch.arange(3, 11).repeat(1, 3)
    options = {"max_new_tokens": 6, "assistant_model": decoder(1).bfloat16()}
    assert modules(against(decoder(2), decoder(2).bfloat16(), lambda model: model.generate(prompt, **options))) == []


def test_a_cache_that_was_filled_before_the_recording_never_passes():
    target = decoder(2)
    with torch.no_grad():
        (cache,) = (value for value in target(TOKENS).values() if isinstance(value, transformers.Cache))
        with suppress(opdiff.Error):
            assert not against(decoder(2), target, lambda model: model(TOKENS[:, :1], None, None, cache))


def test_a_decoder_trains_over_several_steps():
    def fit(model, recording):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
        for _ in range(3):
            model(TOKENS, labels=TOKENS).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            recording.step()

    assert modules(against(decoder(2), decoder(2).bfloat16(), fit)) == []


def with_z_loss(penalty):
    def run(model):
        output = model(TOKENS, labels=TOKENS)
        (output.loss + penalty * output.logits.float().square().mean() if penalty else output.loss).backward()

    return run


@pytest.mark.parametrize("operators", [True, False])
@pytest.mark.parametrize("penalty", [0, 1e-4, 0.1])
def test_a_result_may_get_gradients_from_inside_and_outside(penalty, operators):
    run, target = with_z_loss(penalty), decoder(2).bfloat16()
    assert modules(against(decoder(2), target, run, operators=operators)) == []
    with opdiff.record(golden := decoder(2), "golden", operators=operators):
        run(golden)
    assert opdiff.compare("run", "golden").verdict == "rounding"
    loss = target.loss_function
    target.loss_function = lambda **given: Steeper.apply(loss(**given))
    assert modules(against(decoder(2), target, run, operators=operators)) == [""]


class Scored(nn.Module):
    """Its logits are a view, as it has a bias, and it returns them twice."""

    def __init__(self, after=lambda loss: loss):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.after = nn.Linear(16, 32), after

    def forward(self, x):
        logits = self.head(x)
        return self.after(nn.functional.cross_entropy(logits.flatten(0, 1).float(), TOKENS.flatten())), logits, logits


def test_a_shared_result_may_be_a_view_and_be_returned_twice():
    def run(model):
        loss, logits, again = model(torch.randn(2, 12, 16).bfloat16())
        (loss + (logits * again).float().mean()).backward()

    assert modules(against(Scored(), Scored().bfloat16(), run)) == []
    assert modules(against(Scored(), Scored(Steeper.apply).bfloat16(), run)) == [""]


def test_a_recording_that_lacks_the_outer_share_cannot_pass():
    against(decoder(1), decoder(1).bfloat16(), with_z_loss(0.1))
    index = Path("run/step0/rank0/recording.json")
    lines = index.read_text().split("\n")
    index.write_text("\n".join(re.sub(r',"\d\.(total|inner)":{.*?}', "", line) for line in lines))
    result = opdiff.compare("run", decoder(1))
    assert result.verdict == "incomplete" and "could not be compared" in str(result)


def test_a_hidden_state_may_get_a_gradient_from_outside():
    def run(model):
        output = model(TOKENS, labels=TOKENS, output_hidden_states=True)
        (output.loss + output.hidden_states[1].float().square().mean()).backward()

    assert modules(against(decoder(2), decoder(2).bfloat16(), run)) == []


def test_trained_weights_without_a_record_are_a_gap():
    def fit(model, recording):
        for _ in range(2):
            train(model)
            torch.optim.SGD(model.parameters(), 0.1).step()
            recording.step()

    assert against(Net(), Net(), fit, parameters=False).verdict == "incomplete"


def test_each_result_brings_its_gradient():
    torch.manual_seed(0)
    golden = nn.GRU(16, 32)
    assert opdiff.compare_models(copy.deepcopy(golden).bfloat16(), golden, torch.randn(6, 4, 16), backward=True)
    golden = nn.LSTM(16, 32)
    assert opdiff.compare_models(copy.deepcopy(golden).bfloat16(), golden, torch.randn(6, 4, 16), backward=True)


def test_a_weight_that_only_the_target_has_frozen_is_named():
    target = Net()
    target.layers[1].up.weight.requires_grad_(False)
    assert modules(against(Net(), target, train)) == ["layers.1.up"]
    assert modules(against(Net().requires_grad_(False), target, train)) == []


@pytest.mark.parametrize("factor", [1, 0.9])
def test_massive_channels_hide_no_fault_in_the_others(factor):
    x = torch.randn(32, 256, generator=torch.Generator().manual_seed(0))
    x[:, 7] = 500
    golden, target = (Computing(lambda x, factor=factor: x + factor * x.tanh()) for factor in (1, factor))
    result = against(golden, target, lambda model: model(x.bfloat16()), operators=False)
    assert modules(result) == ([] if factor == 1 else [""])


def test_a_wrong_cache_is_put_down_to_the_layer_that_wrote_it():
    def spoil(_, __, kwargs, ___):
        (cache,) = (value for value in kwargs.values() if isinstance(value, transformers.Cache))
        cache.layers[2].values.data[:, 1] *= 2

    target = decoder().bfloat16()
    target.model.layers[2].self_attn.register_forward_hook(spoil, with_kwargs=True)
    assert modules(against(decoder(), target, lambda model: model(TOKENS), operators=False)) == [
        "model.layers.2.self_attn"
    ]


def test_dropout_draws_the_targets_numbers():
    assert modules(against(Net(dropout=0.3), Net(dropout=0.3).bfloat16(), train)) == []
    assert modules(against(Net(dropout=0.3), Net(dropout=0.2).bfloat16(), train)) == ["drop"]


class Renamed(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.table, self.blocks, self.noise, self.out = net.embed, net.layers, net.drop, net.head

    def forward(self, tokens):
        x = self.table(tokens)
        for block in (*self.blocks, self.blocks[0]):
            x = self.noise(block(x))
        return self.out(x)


def test_modules_with_other_names_pair():
    target = Renamed(Net()).bfloat16()
    assert modules(against(Net(), target, lambda model: model(TOKENS))) == []
    scale(target.blocks[1].up, 1.05)
    assert modules(against(Net(), target, lambda model: model(TOKENS))) == ["blocks.1.up"]


def test_a_folded_batch_norm_is_judged_with_its_layer():
    torch.manual_seed(0)
    golden, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()), torch.randn(2, 3, 12, 12)
    golden(3 * x + 1)
    fused = nn.utils.fuse_conv_bn_eval(*golden.eval()[:2])
    target = nn.Sequential(fused, nn.Identity(), nn.ReLU())
    assert modules(against(golden, target, lambda model: model(x))) == []
    fused.bias.data[2] += 0.01
    assert len(modules(against(golden, target, lambda model: model(x)))) == 1


def test_a_module_may_write_to_its_own_weights():
    def table():
        torch.manual_seed(0)
        return nn.Sequential(nn.Embedding(32, 16, max_norm=1.0))

    golden, target = table(), table()
    assert modules(against(golden, target, lambda model: model(TOKENS))) == []
    assert golden[0].weight.equal(table()[0].weight)
    target[0].weight.data[3] *= -1
    assert modules(against(golden, target, lambda model: model(TOKENS))) == ["0"]


def test_whole_numbers_may_only_be_tipped_to_a_neighbour():
    x = torch.linspace(0, 100, 4096).bfloat16() / 3
    golden = Computing(lambda x: (x * 0.7).round().long())
    assert modules(against(golden, golden, lambda model: model(x), operators=False)) == []
    target = Computing(lambda x: golden.function(x) + 9 * (torch.arange(4096) == 77))
    assert modules(against(golden, target, lambda model: model(x), operators=False)) == [""]


def state_of(model):
    tensors = [*model.parameters(), *model.buffers()]
    return (
        [(id(t), t.dtype, t.requires_grad, t.tolist(), None if t.grad is None else t.grad.tolist()) for t in tensors],
        [(sorted(vars(m)), dict(m._forward_hooks), dict(m._forward_pre_hooks), m.training) for m in model.modules()],
        torch.get_rng_state().tolist(),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("calls", [1, 2, 100])
def test_the_golden_is_left_as_it_was(dtype, calls):
    def interrupt(*_):
        if not (left and left.pop()):
            raise KeyboardInterrupt

    torch.manual_seed(0)
    golden = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 8)).to(dtype)
    target, left = copy.deepcopy(golden).bfloat16(), [True] * (calls - 1)
    with opdiff.record(target, "run"):
        target(torch.randn(16, 8).bfloat16()).square().sum().backward()
    golden[0].weight.grad = torch.ones(8, 8, dtype=dtype)
    golden[3].register_forward_hook(interrupt)
    before = state_of(golden)
    with pytest.raises(KeyboardInterrupt) if calls < 100 else nullcontext():
        assert opdiff.compare("run", golden).verdict == "rounding"
    assert state_of(golden) == before


@pytest.mark.parametrize("factor", [1, 1.01])
def test_msprobes_modules_will_do(factor):
    """msprobe keeps no record of the outermost module."""
    torch.manual_seed(0)
    golden, x, ops = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)), torch.randn(4, 8), []
    for path, layer in golden.named_children():
        y = layer(x).detach() * (factor if path == "1" else 1)
        weights = {name: weight.detach().numpy() for name, weight in layer.named_parameters()}
        ops.append(module(f"{path}.{type(layer).__name__}", [x.numpy()], [y.numpy()], parameters=weights))
        x = y
    write_dump("dump", ops)
    assert modules(opdiff.compare("dump", golden)) == ([] if factor == 1 else ["1"])
    write_dump("short", ops[:1])
    assert opdiff.compare("short", golden).verdict == "incomplete"


def test_a_target_without_tensors_is_refused():
    with pytest.raises(opdiff.Error, match=r"run.*no inputs to run on"):
        against(Net(), Net(), lambda model: model(TOKENS), tensors=False)


def test_a_limit_for_the_whole_run_is_refused():
    against(Net(), Net().bfloat16(), lambda model: model(TOKENS))
    with pytest.raises(opdiff.Error, match="a limit for the whole run"):
        opdiff.compare("run", Net(), rel_l2=0.005)


def test_training_within_one_step_is_no_fault():
    def fit(model):
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        for _ in range(4):
            train(model)
            optimizer.step()
            optimizer.zero_grad()

    assert modules(against(Net(), Net(), fit)) == []


def test_two_backward_passes_in_a_row_are_a_gap():
    def twice(model):
        output = model(TOKENS)
        output.square().sum().backward(retain_graph=True)
        output.abs().sum().backward()

    assert against(Net(), Net(), twice).verdict == "incomplete"


def test_one_narrow_result_loosens_no_other_limit():
    def net(factor):
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Linear(8, 64), Computing(lambda x: factor * x), nn.Identity(), Computing(torch.Tensor.bfloat16)
        )

    x = torch.randn(16, 8)
    assert modules(against(net(1), net(1.005), lambda model: model(x), operators=False)) == ["1"]


def test_one_low_score_does_not_make_all_others_tie():
    x = torch.randn(32, 64).bfloat16().index_fill(1, torch.tensor(0), -1000)
    golden, target = Computing(lambda x: x.argmax(-1)), Computing(lambda x: x.topk(2).indices[:, 1])
    assert modules(against(golden, target, lambda model: model(x), operators=False)) == [""]


class Experts(nn.Module):
    def __init__(self, gain=1):
        super().__init__()
        torch.manual_seed(0)
        self.router, self.experts = nn.Parameter(torch.randn(64, 16) / 8), nn.Parameter(torch.randn(16, 64, 64) / 8)
        self.gain = gain

    def forward(self, x):
        chosen = (x @ self.router).argmax(-1)
        y = torch.einsum("td,tde->te", x, self.experts[chosen])
        return torch.where(chosen[:, None] == 3, self.gain * y, y)


@pytest.mark.parametrize("gain", [1, 1.2])
def test_rows_that_may_have_tipped_excuse_no_others(gain):
    x = torch.randn(512, 64, generator=torch.Generator().manual_seed(1)).bfloat16()
    result = against(Experts(), Experts(gain).bfloat16(), lambda model: model(x), operators=False)
    assert modules(result) == ([] if gain == 1 else [""])


def test_a_close_call_excuses_no_lost_row():
    def lose(layer, inputs, output):
        best = (inputs[0] @ layer.router).float().topk(2).values
        output[(best[:, 0] - best[:, 1]).argmin()] = 0

    x, target = torch.randn(512, 64, generator=torch.Generator().manual_seed(1)).bfloat16(), Experts().bfloat16()
    target.register_forward_hook(lose)
    assert modules(against(Experts(), target, lambda model: model(x), operators=False)) == [""]


def test_another_model_never_passes():
    assert not against(nn.Embedding(32, 32), Net(), lambda model: model(TOKENS))
