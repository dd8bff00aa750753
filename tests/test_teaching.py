import pytest

from benchmarks.teaching import RIGHT_BEND_M, teach


@pytest.mark.slow
def test_a_model_that_fails_one_bend_passes_it_after_a_takeover(lake_lap, tmp_path):
    before, after, corrected_frames = teach(lake_lap, tmp_path)
    assert before and all(RIGHT_BEND_M[0] < float(place.split()[0]) < RIGHT_BEND_M[1] for place in before)
    assert corrected_frames > 20
    assert after == []
