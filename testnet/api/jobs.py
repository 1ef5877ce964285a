"""From the arguments of a public call to a job for the engine."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from testnet.core import checks
from testnet.core.errors import TestnetError, invalid
from testnet.core.libraries import is_instance
from testnet.core.options import Options
from testnet.core.sharing import Share, checksum, require_same
from testnet.core.spelling import plain
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.opening import open_source
from testnet.datastores.sources.source import Source
from testnet.datastores.sources.weights import Weights
from testnet.engine.plan import Job
from testnet.networks import environment, huggingface, transforms
from testnet.networks.network import Network, as_network
from testnet.networks.replicas import as_on_rank_0
from testnet.networks.traits import Traits

if TYPE_CHECKING:
    from testnet.engine.ranks import Team


def team_for(keywords: Mapping[str, Any]) -> AbstractContextManager[Team | None]:
    """Enter it first of all. A rank that failed outside it would be a call ahead of the others."""
    if not any(plain(name) == "distributed" and checks.flag("distributed", value) for name, value in keywords.items()):
        return nullcontext()
    from testnet.engine.ranks import joined_team

    return joined_team()


@contextmanager
def opened(
    team: Team | None,
    net: Any,
    data: Any,
    targets: Any,
    options: Options,
    scores: bool,
    in_blocks: bool = False,
    **describing: Any,
) -> Iterator[Job]:
    """Within it the data is open, gradients are off, and random numbers are drawn on loan.

    `in_blocks` says that the result depends on where mini-batches begin.
    `describing` are the fields of `Needs` that ask for a description of the observations.
    """
    with environment.without_gradients(), environment.lending_random_state():
        network, share = as_network(net), Share()
        if team:
            network = as_on_rank_0(network, team.rank, team.gather)
            strict = in_blocks or options.sequence_length != "exact" or options.mini_batch_size is not None
            share = Share(team.rank, team.size, options.plain_batch_size, strict, team.gather, team.check)
        traits = Traits.of(network)
        needs = replace(_needs(network, traits, options, scores or traits.decodes_targets), share=share, **describing)
        if team:
            require_same(team.gather, _call_facts(data, needs))
        with closing(open_source(data, targets, needs)) as source:
            _link_targets(source, traits, scores)
            if team:
                require_same(team.gather, _data_facts(source, options.weights))
                if source.spot_check:
                    source.spot_check()
            try:
                yield Job(network, traits, source, options, team)
            except TestnetError as error:
                if source.locate and error.observation is not None:
                    error.place(source.locate(error.observation))
                raise


def _call_facts(data: Any, needs: Needs) -> dict[str, Any]:
    """These decide which rounds follow, so they are compared before the data is opened."""
    function = "minibatchpredict" if not needs.scores else "testnet" if needs.described is None else "evaluate"
    options = vars(replace(needs.options, progress=None, execution_environment=None, output_mode="", weights=None))
    weights = needs.options.weights
    return {
        "the function called": function,
        **{
            name: value if isinstance(value, str | int | float | tuple | list | dict) else None
            for name, value in options.items()
        },
        "weights": weights if isinstance(weights, str) else weights is not None,
        "the columns that they name": needs.described,
        "their metrics being custom ones": needs.share.strict,
        "their data being a DataLoader": is_instance(data, "torch.utils.data", "DataLoader"),
    }


def _data_facts(source: Source, weights: Any) -> dict[str, Any]:
    facts = {"their data's length": source.count, "their data or its order": source.checksum}
    facts["their data being a dataset"] = source.spot_check is not None
    if not (weights is None or isinstance(weights, str)) and source.count:
        facts["weights"] = checksum(Weights(weights, source.count)[:: 1 + source.count // 64].tolist())
    return facts


def _needs(network: Network, traits: Traits, options: Options, scores: bool) -> Needs:
    return Needs(
        options,
        traits.parameters,
        scores,
        targets_optional=traits.shifts_targets,
        input_names=network.input_names,
        output_names=network.output_names,
        input_formats=network.input_formats,
        feature_names=network.feature_names,
        categories=network.categories,
        target_name=network.target_name,
        table_transform=network.table_transform,
        image_channels=cache(lambda: transforms.input_channels(network.module)),
        image_transform=cache(lambda: network.transform or transforms.default_transform(network.module)),
    )


def _link_targets(source: Source, traits: Traits, scores: bool) -> None:
    if scores and traits.shifts_targets and not source.targets:
        source.target_from_input(next(iter(source.inputs)))
    if traits.decodes_targets and source.targets:
        if huggingface.DECODER_INPUTS not in source.inputs:
            source.input_from_target(huggingface.DECODER_LABELS)
    elif scores and not source.targets:
        fix = (
            "With arrays, call testnet(net, data, targets, metrics). The items of a dataset or loader are the inputs, "
            "then the targets, or dicts with 'labels'. An image folder needs a folder for each class."
        )
        raise invalid("targets", "one for each observation", "none", fix)
