import pytest

from autograder.classroom.roster import read_roster
from autograder.core.errors import CommandError


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,first_name,last_name\n007,Zoë,Doe\n", "utf-8-sig"),
        ("Student ID;First Name;Surname\r\n 007 ;Zoë;Doe\r\n;;\r\n", "latin-1"),
        ("Username\tName\r007\tDoe, Zoë\r", "utf-16"),
        ('sep=;\nAutumn term\n\nID;Given name;Family name\n="007";Zoë;Doe\n007;Zoë;Doe', "utf-8"),
    ],
)
def test_a_roster_reads_as_spreadsheets_save_it(tmp_path, text, encoding):
    (path := tmp_path / "roster.csv").write_bytes(text.encode(encoding))
    assert read_roster(path) == [{"id": "007", "first_name": "Zoë", "last_name": "Doe"}]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("first,last\nA,B", "no column is headed id"),
        ("id,last\na,A\n,B", "line 3: '' is not a user name"),
        ("id,last\n../a,A", "not a user name"),
        ("id,last\na,A\na,B", "line 3: a is listed twice"),
        ("id,last\na,Doe, J", "line 2 has more fields"),
        ("id,last\n1.23E+11,A", "rounded the id"),
        ("PK\3\4", "Save it as CSV"),
        ("id\n", "lists no students"),
        ('id,last\na,"Doe\nb,Roe\nc,Poe\n', "line 2 opens a quote"),
        ('id,last\na,"Doe\nb,"Roe"\nc,Poe\n', "line 2 opens a quote"),
        ('id,last,section\na,Doe,"A\nb,Roe,B', "line 2 opens a quote"),
    ],
)
def test_a_faulty_roster_names_the_cause(tmp_path, text, complaint):
    (path := tmp_path / "roster.csv").write_text(text)
    with pytest.raises(CommandError, match=complaint):
        read_roster(path)


@pytest.mark.parametrize(
    "text",
    [
        "LastName,FirstName,ID,SIS User ID,SIS Login ID,Section,week01 (7)\n,,,,,,Manual Posting\n"
        "    Points Possible,,,,,,17\nDoe,Zoë,17,S1,zdoe,A,\nStudent,Test,9,,3f1c,A,\n",
        '"First name",Surname,"ID number",Institution,"Email address"\nZoë,Doe,,,zdoe@example.edu',
        '"First name","Last name","ID number","Email address"\nZoë,Doe,zdoe,z.d@example.edu',
        '"First name","Last name","Email address",Groups\nZoë,Doe,zdoe@example.edu,"A, B"',
        '"Last Name","First Name","Username","Student ID","Last Access"\nDoe,Zoë,zdoe,17,',
        "ID,Login name\n17,zdoe",
        "ID,CS-4410\nid,first,last\nzdoe,Zoë,Doe",
        "ID,CS-4410\n\nid\nzdoe",
        'id,last,remarks\nzdoe,Doe,"two\nlines"',
    ],
)
def test_the_login_is_found_in_each_platforms_roster(tmp_path, text):
    (path := tmp_path / "roster.csv").write_text(text)
    assert [student["id"] for student in read_roster(path)] == ["zdoe"]


def test_a_whole_number_loses_its_point(tmp_path):
    (path := tmp_path / "roster.csv").write_text("ID,SIS Login ID\n12.0,170.0")
    assert read_roster(path) == [{"id": "170", "lms_user_id": "12"}]


def test_the_column_of_ids_can_be_named(tmp_path):
    (path := tmp_path / "roster.csv").write_text("ID number,Email address\n17,z@example.edu")
    assert read_roster(path, "email address")[0]["id"] == "z@example.edu"
