"""Real Java programs in a job. A loopback server plays the user's proxy, and so every host behind it."""

import os
import shutil

import pytest

from fleet.sandbox.rights import Mount, Network

FETCH = """
class Fetch {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            try {
                System.out.println(new String(new java.net.URL(url).openStream().readAllBytes()));
            } catch (java.io.IOException error) {
                System.out.println("failed");
            }
        }
        System.out.println(System.getProperty("mine"));
    }
}
"""
POM = """<project><modelVersion>4.0.0</modelVersion><artifactId>a</artifactId>
<parent><groupId>g</groupId><artifactId>parent</artifactId><version>1</version></parent></project>"""
SETTINGS = """<settings><mirrors><mirror>
<id>company</id><mirrorOf>*</mirrorOf><url>http://mirror.invalid/maven</url></mirror></mirrors></settings>"""


@pytest.fixture
def company(machine, serve):
    server = serve()
    machine.launcher |= {"HTTP_PROXY": server.url, "HTTPS_PROXY": server.url}
    machine.on_path(os.path.dirname(shutil.which("java")))
    return server


def test_java_reaches_only_allowed_hosts_and_keeps_the_plans_options(machine, company):
    machine.file("private/tmp/Fetch.java", FETCH)
    said = machine.output(
        "java Fetch.java http://a.invalid/ http://b.invalid/ https://c.invalid/ http://$(uname -n):9/",
        env={"JAVA_TOOL_OPTIONS": "-Dmine=kept"},
        network=Network(hosts=("a.invalid",)),
    )
    assert said.split() == ["hello", "failed", "failed", "failed", "kept"]
    asked = {(host, port, bool(refusal)) for host, port, refusal in machine.connections}
    assert asked == {("a.invalid", 80, False), ("b.invalid", 80, True), ("c.invalid", 443, True)}


def test_maven_asks_its_mirror_and_no_empty_settings_are_left_for_later_jobs(machine, company):
    machine.file("private/tmp/pom.xml", POM)
    settings = str(machine.file("home/.m2/settings.xml", SETTINGS))
    machine.run("mvn -B validate", mounts=(Mount(settings, settings),), network=Network(hosts=("mirror.invalid",)))
    assert company.requests[0][0].startswith("GET http://mirror.invalid/maven/g/parent/1/parent-1.pom ")
    assert os.listdir(machine.private_home / ".m2") == ["repository"]


def test_under_srt_java_uses_the_jobs_home_and_temp_folder(machine, company):
    machine.backend, machine.private_home = "srt", machine.file("it's a home/x").parent
    said = machine.output('java -XshowSettings:properties -version 2>&1; echo "$TMPDIR"')
    assert f"user.home = {machine.private_home}\n" in said and f"java.io.tmpdir = {said.splitlines()[-1]}\n" in said


def test_a_job_that_may_reach_no_site_gets_no_options_to_print(machine, company):
    assert machine.output("echo ${JAVA_TOOL_OPTIONS-unset}", network=Network(ports=(company.port,))) == "unset"
