"""TorchRec's eviction policies for virtual tables, as embsim's `eviction`."""

from typing import Any

from torchrec.modules import embedding_configs as configs

from embsim._errors import Error


def eviction_of(config: Any) -> dict[str, Any]:
    """Translates a config's policy. The result is empty if it evicts nothing.

    Its `ttl` is in seconds.
    """
    rule: dict[str, Any]
    match policy := getattr(config, "virtual_table_eviction_policy", None):
        case None | configs.NoEvictionPolicy():
            return {}
        case configs.CountBasedEvictionPolicy():
            rule = {"rule": "count", **_by_count(policy)}
        case configs.TimestampBasedEvictionPolicy():
            rule = {"rule": "age", **_by_age(policy)}
        case configs.CountTimestampMixedEvictionPolicy():
            rule = {"rule": "age_and_count", **_by_age(policy), **_by_count(policy)}
        case configs.FeatureL2NormBasedEvictionPolicy():
            rule = {"rule": "l2_norm", "min_norm": policy.eviction_threshold}
        case configs.FeatureScoreBasedEvictionPolicy(enable_eviction=False):
            return {}
        case configs.FeatureScoreBasedEvictionPolicy() if policy.eviction_ttl_mins > 0:
            rule = {"rule": "age", **_by_age(policy)}
        case configs.FeatureScoreBasedEvictionPolicy():
            rule = {"rule": "feature_score", **_by_score(config, policy)}
        case _:
            raise _untranslatable(config, f"is a {type(policy).__name__}")
    # In TorchRec, a threshold of 0 turns the whole policy off.
    if 0 in (rule.get("ttl"), rule.get("min_count"), rule.get("min_norm")):
        return {}
    return rule | {"max_rows": policy.training_id_eviction_trigger_count}


def _by_age(policy: Any) -> dict[str, Any]:
    return {"ttl": 60 * policy.eviction_ttl_mins}


def _by_count(policy: Any) -> dict[str, Any]:
    return {"min_count": policy.eviction_threshold, "count_decay": policy.decay_rate}


def _by_score(config: Any, policy: Any) -> dict[str, Any]:
    if not policy.enable_auto_feature_score_collection:
        raise _untranslatable(config, "takes its scores from each batch's weights")
    kept, most = policy.training_id_keep_count, policy.training_id_eviction_trigger_count
    if not 0 < kept <= most:
        raise _untranslatable(config, f"keeps {kept} ids, which is not from 1 to its trigger count")
    keys, usual = config.feature_names or [config.name], policy.feature_score_default_value
    scores = [policy.feature_score_mapping.get(key, usual) for key in keys]
    if None in scores:
        raise _untranslatable(config, f"has no score for {keys[scores.index(None)]!r}")
    return {"feature_scores": scores, "count_decay": policy.decay_rate, "keep_share": kept / most}


def _untranslatable(config: Any, cause: str) -> Error:
    hint = "change the policy, or give `eviction` with a rule"
    return Error(f"table {config.name!r}", f"its eviction policy {cause}", hint)
