"""A pair classifier with its voters, which maps features to votes and scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.placement.data.options import SCORE_VOTER_COUNT, L2POptions
from ordinalrare.placement.data.ranks import select_evenly_spaced
from ordinalrare.placement.data.row_chunks import apply_in_chunks
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.pairwise.pairs import PairClassifier
from ordinalrare.placement.pairwise.voting import count_votes, find_winning_midpoint

# Scores are clipped to this distance from 0 and 1. A forest's score can be exactly 0 or 1.
_BOOSTING_SCORE_EPSILON, _SKLEARN_SCORE_EPSILON = 1e-12, 0.002
_WIN_THRESHOLD = 0.5


@dataclass(frozen=True)
class PairwiseScorer:
    """A pair classifier and its voters. The methods take features ``x`` of shape (n, p).

    Attributes
    ----------
    classifier : PairClassifier
        Compares a case with a voter.
    voters : ndarray of shape (voters, d)
        The voters' embeddings, in the order of their outcomes.
    voter_outcomes : ndarray of shape (voters,)
        The voters' outcomes, sorted.
    options : Options
        The options of the fit.
    """

    classifier: PairClassifier
    voters: FloatArray
    voter_outcomes: FloatArray
    options: L2POptions

    @classmethod
    def select_voters(
        cls, classifier: PairClassifier, cases: TrainingData, options: L2POptions
    ) -> PairwiseScorer:
        """Return a scorer with voters evenly spaced in ``cases``, which are encoded and sorted.

        The scorer compares cases by ``classifier``, and ``options`` sets the number of voters.
        """
        voter_indices = select_evenly_spaced(
            len(cases), options.get_voter_count(len(cases)), cases.weights
        )
        voter_indices[[0, -1]] = 0, len(cases) - 1  # both extremes vote, whatever their weights
        return cls(
            classifier,
            classifier.embed_features(cases.x[voter_indices]),
            cases.y[voter_indices],
            options,
        )

    def predict_wins(self, x: FloatArray) -> BoolArray:
        """Return whether each row of ``x`` is predicted to beat each voter: shape (n, voters)."""
        return self._compare_with_voters(
            x, self.voters, lambda probabilities: probabilities > _WIN_THRESHOLD
        )

    def predict_by_vote(self, x: FloatArray) -> FloatArray:
        """Return the paper's placement of each row of ``x``: the midpoint of the winning bin."""
        if self.voter_outcomes[0] == self.voter_outcomes[-1]:
            return np.full(len(x), self.voter_outcomes[0])

        def find_winning_midpoints(probabilities: FloatArray) -> FloatArray:
            edges, votes = count_votes(probabilities > _WIN_THRESHOLD, self.voter_outcomes)
            return find_winning_midpoint(edges, votes)

        return self._compare_with_voters(x, self.voters, find_winning_midpoints)

    def compute_scores(self, x: FloatArray, is_embedded: bool = False) -> FloatArray:
        """Return the mean win probability of each row of ``x`` against the voters.

        With ``is_embedded``, ``x`` holds embeddings instead of features.
        """
        voters = self.voters
        if self.options.placement == "vote":
            # With a vote, scores are used only for intervals and explanations, which need few
            # voters.
            voters = voters[select_evenly_spaced(len(voters), SCORE_VOTER_COUNT)]
        return self._compare_with_voters(
            x, voters, lambda probabilities: probabilities.mean(axis=1), is_embedded
        )

    def convert_to_logits(self, scores: FloatArray) -> FloatArray:
        """Return the logits of the clipped ``scores``, which are the input of the hazard model."""
        epsilon = _BOOSTING_SCORE_EPSILON if self.options.uses_boosting else _SKLEARN_SCORE_EPSILON
        return logit(scores.clip(epsilon, 1 - epsilon))

    def _compare_with_voters(
        self,
        x: FloatArray,
        voters: FloatArray,
        aggregate: Callable[[np.ndarray], np.ndarray],
        is_embedded: bool = False,
    ) -> np.ndarray:
        """Return ``aggregate`` of the win probabilities of ``x`` against ``voters``, by chunk.

        ``is_embedded`` is whether ``x`` is already embedded.
        """

        def compare_chunk(chunk: FloatArray) -> np.ndarray:
            embeddings = chunk if is_embedded else self.classifier.embed_features(chunk)
            return aggregate(self.classifier.predict_win_probability(embeddings[:, None], voters))

        return apply_in_chunks(compare_chunk, x, voters.size + x.shape[1], self.options)
