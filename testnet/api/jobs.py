"""From the arguments of a public call to a job for the engine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

from testnet.core.errors import TestnetError, invalid
from testnet.core.options import Options
from testnet.core.sharing import Share, disagreement
from testnet.datastores.sources.needs import Needs
from testnet.datastores.sources.opening import open_source
from testnet.datastores.sources.source import Source
from testnet.engine.plan import Job
from testnet.networks import environment, huggingface, transforms
from testnet.networks.network import Network, as_network
from testnet.networks.traits import Traits


@contextmanager
def opened(
    net: Any, data: Any, targets: Any, options: Options, scores: bool, in_blocks: bool = False, **describing: Any
) -> Iterator[Job]:
    """Within it the data is open, gradients are off, and random numbers are drawn on loan.

    `in_blocks` says that the result depends on where mini-batches begin.
    `describing` are the fields of `Needs` that ask for a description of the observations.
    """
    team, share = None, Share()
    if options.distributed:
        from testnet.engine.ranks import Team

        team = Team()
        strict = in_blocks or options.sequence_length != "exact" or options.mini_batch_size is not None
        share = Share(team.rank, team.size, options.plain_batch_size, strict)
    with (
        team.together() if team else nullcontext(),
        environment.without_gradients(),
        environment.lending_random_state(),
    ):
        network = as_network(net)
        traits = Traits.of(network)
        needs = replace(_needs(network, traits, options, scores or traits.decodes_targets), share=share, **describing)
        with closing(open_source(data, targets, needs)) as source:
            _link_targets(source, traits, scores)
            if team and len(set(found := team.gather((source.count, source.checksum, share.unit, share.strict)))) > 1:
                raise disagreement(f"their data or its order, with {[each[0] for each in found]} observations")
            try:
                yield Job(network, traits, source, options, team)
            except TestnetError as error:
                if source.locate and error.observation is not None:
                    error.place(source.locate(error.observation))
                raise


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
