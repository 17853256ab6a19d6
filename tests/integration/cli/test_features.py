import csv

from gastrorisk_models.preprocessing.feature_parsing import list_table_columns
from gastrorisk_models.schema import ModelName
from tests.support.fhir_builders import (
    LOCAL,
    ULCER,
    make_concept,
    make_condition,
    make_exam,
    make_observation,
    make_patient,
    make_questionnaire_response,
    make_reference,
    write_ndjson,
)

QUESTIONNAIRE_URL = "https://hospital.example/Questionnaire/intake"


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_features_writes_tables_without_settings(cli, tmp_path):
    write_ndjson(
        tmp_path / "in/all.ndjson",
        make_patient(),
        make_exam(codes=[ULCER]),
        make_questionnaire_response(),
    )
    assert cli("features", "--source", "in", "--out", "out").exit_code == 0
    [lesion], [session] = (read_csv_rows(tmp_path / f"out/{name}.csv") for name in ModelName)
    assert [[*lesion], [*session]] == [list_table_columns(name) for name in ModelName]
    assert (lesion["date"], lesion["age"], lesion["gastric_ulcer"]) == ("2022-06-15", "52", "yes")
    assert (session["salt"], session["not_scored"]) == ("none", "")
    assert read_csv_rows(tmp_path / "out/unmapped.csv") == []


def test_features_reports_invalid_line_and_writes_other_rows(cli, tmp_path):
    write_ndjson(tmp_path / "in/all.ndjson", make_patient(), make_exam(), ["Smith"])
    result = cli("features", "--source", "in", "--out", "out")
    assert result.exit_code == 3
    assert "all.ndjson, line 3" in result.stderr
    assert "Smith" not in result.stderr
    assert len(read_csv_rows(tmp_path / "out/lesion.csv")) == 1


def test_features_accepts_filled_in_unmapped_table_as_codes(cli, tmp_path):
    result = make_observation(
        "o1", make_concept("F", LOCAL), valueCodeableConcept=make_concept("7", LOCAL)
    )
    answer = {"valueCoding": {"system": LOCAL, "code": "3", "display": "Jeden Tag"}}
    site_codes = {
        "code": make_concept("E", LOCAL, "=Magenkapsel"),
        "conclusionCode": [make_concept("N", LOCAL)],
    }
    resources = [
        *(
            make_patient(),
            result,
            make_exam(**site_codes),
            make_exam("e2", **site_codes, result=[make_reference(result)]),
        ),
        make_questionnaire_response(answers={"1.2": answer}, questionnaire=QUESTIONNAIRE_URL),
        make_condition(code="M54.5"),
    ]
    write_ndjson(tmp_path / "in/all.ndjson", *resources)
    meanings = {"E": "exam", "N": "normal", "F7": "gastric_ulcer", "1.2": "fruit", "1.23": "daily"}

    cli("features", "--source", "in", "--out", "out")
    rows = read_csv_rows(tmp_path / "out/unmapped.csv")
    assert [row["count"] for row in rows] == sorted((row["count"] for row in rows), reverse=True)
    assert "'=Magenkapsel" in [row["display"] for row in rows]
    with (tmp_path / "codes.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(r | {"meaning": meanings.get(r["code"] + r["answer"])} for r in rows)

    assert cli("features", "--source", "in", "--out", "out", "--codes", "codes.csv").exit_code == 0
    assert [row["gastric_ulcer"] for row in read_csv_rows(tmp_path / "out/lesion.csv")] == [
        "no",
        "yes",
    ]
    assert read_csv_rows(tmp_path / "out/cancer-risk.csv")[0]["fruit"] == "daily"
    assert read_csv_rows(tmp_path / "out/unmapped.csv") == []
